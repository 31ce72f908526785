"""What it takes to read the caches of format 1. `misread` finds the entries that must not be read."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.storage import Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import read_table
from imagepipeline_data.storage.layout import SURVEYS
from imagepipeline_data.storage.spans import Span, read_spans

FORMAT_1_DECODERS = "13.0.0 1.9.0 0.5.0 2026.3.3 2026.3.6"
"""Format 1 does not say which libraries failed on a file. This is `pictures.decoders()` of its release."""

SURVEY_SCHEMA = pa.schema([("sha1", pa.string()), ("misread", pa.bool_()), ("recipe", pa.string())])
"""`recipe` is the key of the one that the finding is about, or null if it is about all."""


def is_of_format_1(segment: str) -> bool:
    return segment.endswith(".pack") and not segment.endswith(".v2.pack")


def read_format_1(spans: Sequence[Span]) -> list[bytes]:
    """Reads values that have no checksum, so that only a zeroed one is noticed."""
    values = read_spans(spans)
    for span, value in zip(spans, values, strict=True):
        if value and not value.strip(b"\0"):
            raise Damaged.of(span.file, f"the value at byte {span.offset} is all zeros")
    return values


def surveyed(store: Store) -> pa.Table:
    """Returns what `misread` has found so far."""
    tables = (store.read_or_set_aside(file, read_table) for file, _ in SURVEYS.find(store))
    whole = [each for each in tables if each is not None]
    return pa.concat_tables([SURVEY_SCHEMA.empty_table(), *whole], promote_options="default")


def misread(store: Store) -> pa.Array:
    """Returns the files whose pixels, features and predictions count as missing in segments of format 1."""
    return surveyed(store).filter(pc.field("misread"))["sha1"].combine_chunks()
