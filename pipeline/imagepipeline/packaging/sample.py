"""The pictures on which a version's exported forms are held against `predict`."""

import io
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from imagepipeline.artifacts.runs import PICTURES
from imagepipeline.artifacts.versions import SAMPLE, Version
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.images.decode import Prepared, prepare
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import StoredTable, read_table

_PICTURES = 100
_GENERATED = 32


class Sample(NamedTuple):
    kind: Literal["original test pictures", "decoded test pictures", "generated pictures"]
    files: list[bytes]
    decoded: list[bytes]
    """Each file as `predict` makes it ready: a JPEG of the model's size."""


def sample_records(listed: Location, manifest: pa.Table) -> pa.Table:
    """Returns where some test pictures' originals are. `listed` has the records of the manifest's run."""
    sha1s, columns = (
        (records := StoredTable.open(listed)).read(["sha1"])["sha1"],
        ["key", "sha1", *ADDRESS_COLUMNS],
    )
    at = pc.index_in(_test_pictures(manifest), sha1s).drop_null()
    return records.read(columns, np.isin(np.arange(len(sha1s)), at)).select(columns)


def sample_of(version: Version) -> Sample:
    """Takes the best that is left: a source may have moved, and a backup may hold no pictures."""
    recipe, files = version.classifier.recipe, _originals(version)
    pairs = zip(files, prepare_all(files, recipe), strict=True)
    if readable := {file: each.jpeg for file, each in pairs if isinstance(each, Prepared)}:
        return Sample("original test pictures", list(readable), list(readable.values()))
    if files := _decoded(version):
        return Sample("decoded test pictures", files, files)
    files = [_blotches(seed) for seed in range(_GENERATED)]
    return Sample("generated pictures", files, [prepare(file, recipe).jpeg for file in files])


def _test_pictures(manifest: pa.Table) -> pa.Array:
    sha1s = manifest["sha1"].filter(pc.equal(manifest["split"], "test")).unique()
    return sha1s.sort()[:_PICTURES]


def _originals(version: Version) -> list[bytes]:
    if version.files.has(SAMPLE):
        records = read_table(version.folder / SAMPLE)
    elif (listed := version.store / version.facts.run / PICTURES).exists():
        records = sample_records(listed, version.manifest(["sha1", "split"]))
    else:
        return []
    with suppress(UserError, RetriableError, OSError):  # This host or user may not reach the source.
        return [each for each in read_pictures(records) if isinstance(each, bytes)]
    return []


def _decoded(version: Version) -> list[bytes]:
    cache = picture_cache(version.store, version.classifier.recipe)
    with suppress(Damaged):
        rows = cache.find(_test_pictures(version.manifest(["sha1", "split"])))
        return list(cache.read(rows.filter(pc.field("sha1").is_valid())))
    return []


def _blotches(seed: int) -> bytes:
    colours = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(colours).resize((320, 240), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
