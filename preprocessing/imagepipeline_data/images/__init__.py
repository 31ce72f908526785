"""From the bytes of a file to the stored picture."""
