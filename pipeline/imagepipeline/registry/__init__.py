"""Makes versions and hands them on: packaging, the model card, exports, provenance and MLflow."""
