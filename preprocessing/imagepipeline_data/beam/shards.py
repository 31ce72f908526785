"""Copies cached pictures into shuffled TFRecord shards."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.beam.runner import StartRunner
from imagepipeline_data.cache import Cache
from imagepipeline_data.dataset import SPLITS
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.progress import Advance
from imagepipeline_data.records import HEADER_BYTES, encode_example, frame
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.storage import Location

_EXAMPLE_COLUMNS = ("key", "label")
_CACHE_COLUMNS = ("segment", "offset", "length")
_FRAME_BYTES = len(frame(b""))


@dataclass(frozen=True)
class Encoder:
    """Makes each picture's `tf.train.Example`."""

    classes: Sequence[str]
    labelling: Labelling

    def __call__(self, shard: pa.Table, jpegs: Iterable[bytes]) -> Iterator[bytes]:
        index = {name: at for at, name in enumerate(self.classes)}
        columns = (shard[name].to_pylist() for name in _EXAMPLE_COLUMNS)
        for jpeg, key, label in zip(jpegs, *columns, strict=True):
            present, unknown = self.labelling.choices(label)
            unknown = [index[name] for name in unknown if name in index]
            yield encode_example(
                {
                    "image/encoded": jpeg,
                    "image/key": key.encode(),
                    "image/class/label": [index[name] for name in present],
                    "image/class/text": [name.encode() for name in present],
                    **({"image/class/unknown": unknown} if unknown else {}),
                }
            )


def write_shards(
    cache: Cache,
    pictures: pa.Table,
    encoder: Encoder,
    folder: Location,
    shard_size: int,
    start_runner: StartRunner,
) -> Iterator[pa.Table]:
    """Takes rows that point into the cache. Returns them shard by shard, pointing into the shards."""
    from imagepipeline_data.beam.pieces import for_each_piece

    pictures = pictures.combine_chunks()  # Or each `take` would.
    members = dict(shard for split in SPLITS for shard in _shards_of(pictures, split, shard_size))

    def shards(rows: pa.Table) -> Iterator[pa.Table]:
        return (
            rows.take(own).append_column("shard", pa.repeat(name, len(own))) for name, own in members.items()
        )

    plan = shards(pictures.select([*_EXAMPLE_COLUMNS, *_CACHE_COLUMNS]))
    for_each_piece(cache.store, start_runner(), "Writing shards", plan, _WriteShard(cache, encoder, folder))
    sizes = {entry.name: entry.size for entry in folder.entries()}
    return (_located(shard, encoder, sizes) for shard in shards(pictures))


def _shards_of(pictures: pa.Table, split: str, shard_size: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each shard's name and rows."""
    members = pc.indices_nonzero(pc.equal(pictures["split"], split))
    # Content alone shuffles them, so that the names of files and classes have no say in a training.
    keys = pictures.select(["sha1", "class_index", "key"]).take(members)
    rows = members.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])).to_numpy()
    count = math.ceil(len(rows) / shard_size)
    bounds = np.linspace(0, len(rows), count + 1).astype(int).tolist()
    for number, (start, end) in enumerate(itertools.pairwise(bounds)):
        yield f"{split}-{number:05d}-of-{count:05d}.tfrecord", rows[start:end]


@dataclass(frozen=True)
class _WriteShard:
    """Writes one shard. `WriteToTFRecord` shuffles pixels in memory, and fails on Beam 2.78's Dask runner."""

    cache: Cache
    encoder: Encoder
    folder: Location

    def __call__(self, shard: pa.Table, advance: Advance) -> None:
        with self.cache.store.writer(self.folder / shard["shard"][0].as_py()) as stream:
            stream.writelines(map(frame, self.encoder(shard, self.cache.read(shard))))
        advance(len(shard))


def _located(shard: pa.Table, encoder: Encoder, sizes: dict[str, int]) -> pa.Table:
    """Works out where each record is, since workers report nothing back, and checks that against the file."""
    # A record's length follows from these three, so only one of each kind is encoded.
    parts = shard["length"], pc.binary_length(shard["key"]), shard["label"]
    kinds = pc.binary_join_element_wise(*(each.cast(pa.string()) for each in parts), " ")
    firsts, kind = np.unique(pc.index_in(kinds, kinds), return_inverse=True)
    some = shard.take(firsts)
    lengths = np.array([len(each) for each in encoder(some, map(bytes, some["length"].to_pylist()))])[kind]
    ends = (lengths + _FRAME_BYTES).cumsum()
    if sizes.get(name := shard["shard"][0].as_py()) != ends[-1]:
        raise RetriableError(
            f"The Beam runner reported success, but {name} is missing or incomplete. Try again."
        )
    offsets = ends - lengths - _FRAME_BYTES + HEADER_BYTES
    return (
        shard.drop_columns(list(_CACHE_COLUMNS))
        .append_column("offset", [offsets])
        .append_column("length", [lengths])
    )
