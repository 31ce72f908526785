"""Finds the pictures that format 1 cached wrongly: some TIFFs, and enlarged Commons thumbnails."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from imagepipeline_data.cache import Cache
from imagepipeline_data.images.decode import Prepared
from imagepipeline_data.images.formats import TIFF_STARTS
from imagepipeline_data.images.isolation import Decoders
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.images.tiff import is_beyond_pillow
from imagepipeline_data.old_formats import SURVEY_SCHEMA, is_of_format_1, surveyed
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.commons.downloads import download_cache
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.layout import PICTURES

_OTHER_FORMATS = r"\.(jpe?g|png|gif|webp|bmp|svg|heic|avif)$"
_READERS_OF_ANY_FORMAT = ("file", "table", "tfrecord")


def survey(store: Store, records: pa.Table, recipes: Sequence[Recipe]) -> pa.Table:
    """Examines those of the records that are in doubt, and that no stored survey has examined."""
    records, known = records.filter(pc.field("error").is_null()), surveyed(store)

    def without(examined: pc.Expression) -> pa.Table:
        return records.filter(~pc.field("sha1").isin(known.filter(examined)["sha1"].combine_chunks()))

    findings = list(_tiffs(store, without(pc.field("recipe").is_null())))
    for key, recipe in {recipe.key: recipe for recipe in recipes}.items():
        findings += _thumbnails(store, without(pc.field("recipe") == key), recipe)
    return pa.Table.from_pylist(findings, SURVEY_SCHEMA)


def _tiffs(store: Store, records: pa.Table) -> Iterator[Json]:
    """Format 1 gave deep, signed and multi-band TIFFs to Pillow, which misreads them."""
    records = records.filter(
        pc.field("reader").isin(_READERS_OF_ANY_FORMAT)
        & ~pc.match_substring_regex(pc.field("key"), _OTHER_FORMATS, ignore_case=True)
    )
    if not len(records):
        return
    caches = (Cache(store, folder) for folder in {file.parent for file, _ in PICTURES.find(store)})
    cached = [sha1 for cache in caches for sha1 in _old_rows(cache, records)["sha1"].to_pylist()]
    records = records.filter(pc.is_in(records["sha1"], pa.array(cached, pa.string())))
    for sha1, data in zip(records["sha1"].to_pylist(), read_pictures(records), strict=True):
        if isinstance(data, bytes):
            yield {"sha1": sha1, "misread": data.startswith(TIFF_STARTS) and is_beyond_pillow(data)}


def _thumbnails(store: Store, records: pa.Table, recipe: Recipe) -> Iterator[Json]:
    """Format 1 decoded a small job's thumbnails for a larger version too, and did not note their size.

    So each cached picture that has a smaller thumbnail than today's is compared with both, decoded anew.
    """
    downloads, pictures = download_cache(store), picture_cache(store, recipe)
    records = records.filter(pc.starts_with(pc.field("uri"), f"{downloads.folder.uri}/"))
    if not len(records):
        return
    others = _old_rows(downloads, records, ["width"]).sort_by("width")
    in_use = set(zip(records["uri"].to_pylist(), records["offset"].to_pylist(), strict=True))
    places = zip(others["segment"].to_pylist(), others["offset"].to_pylist(), strict=True)
    is_other = [((downloads.folder / name).uri, offset) not in in_use for name, offset in places]
    others = others.filter(pa.array(is_other, pa.bool_()))
    cached = _old_rows(pictures, others).filter(pc.field("length") > 0)
    smallest, todays = (
        table.take(pc.index_in(cached["sha1"], table["sha1"].combine_chunks())) for table in (others, records)
    )
    decoders = Decoders(recipe)
    files = pictures.read(cached), downloads.read(smallest), read_pictures(todays)
    for sha1, picture, small, large in zip(cached["sha1"].to_pylist(), *files, strict=True):
        if isinstance(large, bytes):
            is_blurred = False
            if _shorter_side(small) < min(recipe.longer_side, _shorter_side(large)):
                is_blurred = _is_closer_to_first(picture, *decoders.prepare_all([small, large]))
            yield {"sha1": sha1, "misread": is_blurred, "recipe": recipe.key}


def _old_rows(cache: Cache, records: pa.Table, facts: Sequence[str] = ()) -> pa.Table:
    rows = cache.index(facts, records["sha1"])
    return rows.filter(pa.array(map(is_of_format_1, rows["segment"].to_pylist()), pa.bool_()))


def _shorter_side(file: bytes) -> int:
    with suppress(OSError, Image.DecompressionBombError):
        return min(Image.open(io.BytesIO(file)).size)
    return 0


def _is_closer_to_first(jpeg: bytes, first: object, second: object) -> bool:
    """Compares by mean squared error. False if either could not be decoded."""
    if not (isinstance(first, Prepared) and isinstance(second, Prepared)):
        return False
    own, *others = (
        np.asarray(Image.open(io.BytesIO(each)), float) for each in (jpeg, first.jpeg, second.jpeg)
    )
    to_first, to_second = (np.square(own - other).mean() for other in others)
    return bool(to_first < to_second)
