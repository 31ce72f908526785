"""`source.corrections`: files that relabel, drop and add pictures. A review's decisions do so too."""
