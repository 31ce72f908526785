"""A picture belongs to exactly one class."""
