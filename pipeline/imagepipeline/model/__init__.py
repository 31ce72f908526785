"""Builds Keras networks, and loads their initial weights."""
