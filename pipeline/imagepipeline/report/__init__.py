"""The pages that people read, with their charts and templates."""
