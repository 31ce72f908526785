"""A picture has any number of labels, and some may be unknown."""
