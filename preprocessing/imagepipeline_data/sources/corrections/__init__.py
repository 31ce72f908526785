"""`source.corrections`: files that relabel, drop and add pictures."""
