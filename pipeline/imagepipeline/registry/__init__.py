"""Versions of each model, and the history of which was current."""
