"""S3 and servers like it, for sources, results and the store."""
