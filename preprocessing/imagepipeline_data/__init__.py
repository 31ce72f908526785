"""Storage, sources, image decoding, splits, records and the Beam job. Internal to ImagePipeline."""
