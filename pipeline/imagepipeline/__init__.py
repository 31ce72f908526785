"""ImagePipeline: labelled pictures in, an image classifier that is safe to deploy out.

The names here are the public API. Everything below is internal.
"""

from imagepipeline.api import load, run, versions
from imagepipeline.artifacts.registry import VersionRow
from imagepipeline.inference.model import Explanation, Model, Prediction
from imagepipeline_data.errors import RetriableError, UserError

__all__ = [
    "Explanation",
    "Model",
    "Prediction",
    "RetriableError",
    "UserError",
    "VersionRow",
    "load",
    "run",
    "versions",
]
