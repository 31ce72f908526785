"""Running trained models over pictures."""
