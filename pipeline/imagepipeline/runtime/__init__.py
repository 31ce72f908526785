"""Converts and runs models, and caches their outputs in the store."""
