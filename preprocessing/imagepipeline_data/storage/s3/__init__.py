"""S3 and servers like it, for sources, results and the store. Only `client` imports botocore."""
