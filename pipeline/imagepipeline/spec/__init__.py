"""The job: what a user writes in YAML, as a strict and frozen value."""

from imagepipeline.spec.job import Job
from imagepipeline.spec.load import load_job, parse_job

__all__ = ["Job", "load_job", "parse_job"]
