"""The cache of decoded pictures, one for each image recipe."""

import functools
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.cache import Cache, Sha1s
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.images.unreadable import NO_FILE
from imagepipeline_data.old_formats import FORMAT_1_DECODERS
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.layout import PICTURES

TRAITS = (
    pa.field("format", pa.string()),
    pa.field("width", pa.int32()),
    pa.field("height", pa.int32()),
    pa.field("compression", pa.int32()),
    pa.field("border", pa.string()),
    pa.field("is_blank", pa.bool_()),
)
"""As in `images.traits`. One is null if the release that decoded the picture did not note it."""
_FACTS = (
    *TRAITS,
    pa.field("fingerprint", pa.binary()),
    pa.field("taken", pa.int64()),
    pa.field("error", pa.string()),
    pa.field("decoders", pa.string()),  # The libraries that gave the error.
)
_DECODERS = ("pillow", "pillow-heif", "resvg-py", "tifffile", "imagecodecs")


class PictureCache(Cache):
    """Values are JPEG files of the recipe's shape. A file that would not decode has an `error` instead.

    An error counts only while the same libraries are installed, so an upgrade tries the file again.
    """

    def index(self, facts: Sequence[str] = (), sha1s: Sha1s | None = None) -> pa.Table:
        index = super().index(list(dict.fromkeys([*facts, "error", "decoders"])), sha1s)
        if index["error"].null_count == len(index):
            return index
        by_these = pc.equal(index["decoders"].fill_null(FORMAT_1_DECODERS), decoders())
        # Format 1 cached a failed download as if it were the picture's fault.
        stands = pc.and_(by_these, pc.not_equal(index["error"], NO_FILE))
        return index.filter(stands.fill_null(True))


def picture_cache(store: Store, recipe: Recipe) -> Cache:
    return PictureCache(store, PICTURES.at(store, recipe.key), _FACTS)


@functools.cache
def decoders() -> str:
    return " ".join(map(_version_of, _DECODERS))


def _version_of(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "none"
