"""Finds the TIFF files that format 1 may have decoded wrongly, so that no cache answers for them."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.cache import Cache, is_of_format_1, surveyed
from imagepipeline_data.images.formats import TIFF_STARTS
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import encode_table
from imagepipeline_data.storage.layout import PICTURES, SURVEYS

_OTHER_FORMATS = r"\.(jpe?g|png|gif|webp|bmp|svg|heic|avif)$"
_READERS_OF_ANY_FORMAT = ("file", "table", "tfrecord")


def survey_old_tiffs(store: Store, records: pa.Table) -> None:
    """Reads each file that format 1 cached and that may be a TIFF, once in the life of a store."""
    folders = {file.parent for file, _ in PICTURES.find(store) if is_of_format_1(file.name)}
    if not folders:
        return
    from imagepipeline_data.images.tiff import is_beyond_pillow

    records = records.filter(
        pc.field("error").is_null()
        & pc.field("reader").isin(_READERS_OF_ANY_FORMAT)
        & ~pc.match_substring_regex(pc.field("key"), _OTHER_FORMATS, ignore_case=True)
        & ~pc.field("sha1").isin(surveyed(store)["sha1"].combine_chunks())
    )
    if not len(records):
        return
    cached = pa.concat_tables(Cache(store, folder).index((), records["sha1"]) for folder in folders)
    old = [row["sha1"] for row in cached.to_pylist() if is_of_format_1(row["segment"])]
    records = records.filter(pc.is_in(records["sha1"], pa.array(old, pa.string())))
    rows = [
        {"sha1": sha1, "misread": data.startswith(TIFF_STARTS) and is_beyond_pillow(data)}
        for sha1, data in zip(records["sha1"].to_pylist(), read_pictures(records), strict=True)
        if isinstance(data, bytes)
    ]
    if rows:
        store.write_once(SURVEYS.at(store, uuid.uuid4().hex), encode_table(pa.Table.from_pylist(rows)))
