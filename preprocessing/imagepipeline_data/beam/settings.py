"""The `preprocess` section of a job."""

from typing import Literal

from pydantic import Field, PositiveInt

from imagepipeline_data.settings import Settings


class PreprocessSettings(Settings):
    max_rejected: float = Field(0.05, ge=0, le=1)
    """The share of pictures that may be unreadable or blank before the run stops."""
    keep_blanks: bool | tuple[str, ...] | None = Field(None, exclude_if=lambda kept: kept is None)
    """Whether blank pictures stay, or in which classes. By default, where the current version has some."""
    duplicates: Literal["keep", "drop"] = "keep"
    """Whether byte-identical copies with the same label all stay in the dataset."""
    find_relatives: bool = Field(True, exclude_if=lambda finds: finds)
    """Whether flipped, turned and cropped copies and the frames of a burst are found, and kept together."""
    shard_size: PositiveInt = 2048
    """The most pictures in one shard."""
    workers: PositiveInt | None = None
    """How many pictures are decoded at once. The default is one for each core."""
    runner: str | None = None
    """A Beam runner, in place of the one that goes with the launcher."""
    options: tuple[str, ...] = ()
    """Beam pipeline options, as on a command line: `--dask_client_address=tls://...`."""
