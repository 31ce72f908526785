"""Looking after a whole store: freeing space, and finding and repairing damage."""
