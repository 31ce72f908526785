"""`compare`: trains candidates that differ in their settings, and ranks them without the test split."""
