"""What users do with a version: classify pictures on the spot, or `score` a whole source."""
