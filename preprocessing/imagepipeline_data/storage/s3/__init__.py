"""S3 and servers like it as a file system, for sources, results and the store."""
