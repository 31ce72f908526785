"""Keras models: building, storing, embedding and serving."""
