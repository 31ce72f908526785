"""ImagePipeline: labelled pictures in, an image classifier that is safe to deploy out.

The names here are the public API. Everything below is internal.
"""

from imagepipeline.api import run
from imagepipeline_data.errors import RetriableError, UserError

__all__ = ["RetriableError", "UserError", "run"]
