"""The `promote` section of a job."""

from pydantic import Field

from imagepipeline_data.settings import Settings


class PromoteSettings(Settings):
    min_balanced_accuracy: float = Field(0.0, ge=0, le=1)
