"""The checks that a candidate must pass, and the verdict."""
