"""The `train` section of a job."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from imagepipeline_data.settings import Settings


class TrainSettings(Settings):
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    folds: int | None = Field(None, ge=2)
    """Also cross-validate, with this many folds."""
