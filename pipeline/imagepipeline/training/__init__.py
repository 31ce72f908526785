"""Training a model, alone or distributed."""
