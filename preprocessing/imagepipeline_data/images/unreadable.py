"""Why one picture is left out while the run goes on."""

from imagepipeline_data.limits import MAX_PIXELS

NO_FILE = "it has no file"
RAW = "the file is a camera's RAW file, of which only a preview can be read: export it as JPEG or TIFF"


class UnreadablePicture(Exception):
    """These bytes hold no picture that can be decoded. The message is the reason."""


class UnreadableForNow(UnreadablePicture):
    """The cause may lie with the host or the source instead of the bytes, so it must not be cached."""


class ChangedPicture(UnreadableForNow):
    """The source no longer has what was listed."""


class TooManyPixels(UnreadablePicture):
    """The header shows it, so nothing was decoded."""


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > (limit := min(max_pixels, MAX_PIXELS)):
        raise TooManyPixels(f"the picture has {width} x {height} pixels, over the limit of {limit:,}")
