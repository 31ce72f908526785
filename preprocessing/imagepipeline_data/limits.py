"""The most that one input may hold. Each is far above real use, and past it comes a quick refusal."""

MAX_PIXELS = 250_000_000
"""In one picture. The largest phone cameras write 200 million."""
MAX_FILE_BYTES = 256 << 20
"""In one picture's file."""
MAX_ARCHIVE_MEMBERS = 5_000_000
MAX_CLASSES = 10_000
MAX_LABELS = 1000
"""In a job with several labels for a picture, where training holds a number for each picture and label."""
MAX_JOB_BYTES = 1 << 20
MAX_JOB_VALUES = 200_000
"""In a job once its YAML aliases are spelt out."""


def too_many_bytes(size: int) -> str | None:
    """Why a picture's file of this size is rejected, if it is."""
    if size <= MAX_FILE_BYTES:
        return None
    return f"the file has {size:,} bytes, over the limit of {MAX_FILE_BYTES >> 20} MiB"


def most_unpacked_bytes(packed: int) -> int:
    """What an archive of this size may expand to. Photos hardly shrink, and bitmaps about tenfold."""
    return max(1 << 30, 100 * packed)
