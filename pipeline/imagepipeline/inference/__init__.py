"""What users do with a version: `predict` for files on the spot, and `score` for a whole source."""
