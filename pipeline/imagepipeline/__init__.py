"""ImagePipeline: labelled pictures in, an image classifier that is safe to deploy out."""
