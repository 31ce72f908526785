"""Wikimedia Commons as a source: categories in, downloaded pictures with their credits out."""
