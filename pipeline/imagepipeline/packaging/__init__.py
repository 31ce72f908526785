"""Makes versions and hands them on: their files, the model card, exports and MLflow."""
