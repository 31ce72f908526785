"""The pass that takes each picture through a frozen backbone once, and fills the feature cache."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from imagepipeline.artifacts.caches import feature_cache, stored_rows
from imagepipeline.launch.topology import Topology
from imagepipeline.runtime.runners import ModelRunner
from imagepipeline_data.cache import Cache, Sha1s
from imagepipeline_data.errors import counted
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.progress import progress
from imagepipeline_data.storage import Store

Value = TypeVar("Value")

log = logging.getLogger(__name__)


def embed_share(
    store: Store,
    backbone: Callable[[], ModelRunner],
    backbone_key: str,
    recipe: Recipe,
    sha1s: Sha1s,
    topology: Topology,
) -> int:
    """Embeds this process's share of what the cache lacks, and returns how many pictures that was."""
    cache = feature_cache(store, backbone_key)
    wanted = missing_share(cache, sha1s, topology)
    if len(wanted):
        outputs = named(*pass_pictures(store, backbone(), recipe, wanted))
        fill(cache, "Embedding", len(wanted), outputs, np.ndarray.tobytes)
    return len(wanted)


def missing_share(cache: Cache, sha1s: Sha1s, topology: Topology) -> Sha1s:
    """Shares go by the hash and not by position, since peers look at the cache at different moments."""
    missing = sha1s.take(cache.as_last_listed().missing(sha1s))
    if topology.rank == 0 and topology.size == 1:
        return missing
    starts = pc.utf8_slice_codeunits(missing, 0, 6)
    mine = (int(start.as_py(), 16) % topology.size == topology.rank for start in starts)
    return missing.filter(np.fromiter(mine, bool, len(missing)))


def pass_pictures(
    store: Store, model: ModelRunner, recipe: Recipe, sha1s: Sha1s
) -> tuple[pa.Table, Iterator[np.ndarray]]:
    """These decoded pictures in the order that is quickest to read, and the model's output for each."""
    log.info("Passing %s through %s", counted(len(sha1s), "picture"), model.runtime)
    cache = picture_cache(store, recipe)
    rows = rows_as_stored(cache, sha1s)
    return rows, model(decoded(cache.read(rows), model.decoders))


def decoded(jpegs: Iterator[bytes], threads: int) -> Iterator[np.ndarray]:
    """Yields the pixels in order."""
    from imagepipeline_data.images.decode import pixels

    if threads == 1:
        yield from map(pixels, jpegs)
        return
    with ThreadPoolExecutor(threads, thread_name_prefix="decode") as pool:
        for some in chunked(jpegs, 32 * threads):
            yield from pool.map(pixels, some)


def rows_as_stored(cache: Cache, sha1s: Sha1s) -> pa.Table:
    """Where the values are, in the order in which they lie."""
    return stored_rows(cache, sha1s).sort_by([("segment", "ascending"), ("offset", "ascending")])


def named(rows: pa.Table, outputs: Iterable[Value]) -> Iterator[tuple[str, Value]]:
    return zip((sha1.as_py() for sha1 in rows["sha1"]), outputs, strict=True)


def fill(
    cache: Cache,
    description: str,
    total: int,
    outputs: Iterable[tuple[str, Value]],
    encode: Callable[[Value], bytes],
) -> None:
    with cache.writer() as writer, progress(description, total) as advance:
        for sha1, output in outputs:
            writer.add(sha1, encode(output))
            advance(1)
