"""Fills the picture cache with what a run needs and no earlier run has decoded."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.beam.runner import StartRunner
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.images.isolation import Decoders, prepare_all
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.images.unreadable import UnreadableForNow, UnreadablePicture
from imagepipeline_data.pictures import decoders, picture_cache
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.storage import Store

_LARGEST_PIECE = 2560


@dataclass(frozen=True)
class Decoded:
    count: int
    unread: dict[str, str]
    """Why some pictures could not be decoded this time, by `sha1`."""


def decode_missing(store: Store, records: pa.Table, recipe: Recipe, start_runner: StartRunner) -> Decoded:
    def through_beam(wanted: pa.Table, decode: _Decode) -> None:
        from imagepipeline_data.beam.pieces import for_each_piece

        runner = start_runner()
        for_each_piece(store, runner, "Decoding", _pieces(wanted, runner.workers, _LARGEST_PIECE), decode)

    return _decode_missing(store, records, recipe, through_beam)


class LocalDecoding:
    """Decodes without Beam, in a process that is one of many. Its children stay for the next call."""

    def __init__(self, store: Store, recipe: Recipe, workers: int) -> None:
        self._store, self._recipe, self._workers = store, recipe, workers
        self._children = Decoders(recipe)

    def decode_missing(self, records: pa.Table) -> Decoded:
        return _decode_missing(self._store, records, self._recipe, self._in_threads)

    def _in_threads(self, wanted: pa.Table, decode: _Decode) -> None:
        pieces, decode = _pieces(wanted, self._workers, len(wanted)), replace(decode, children=self._children)
        is_over = threading.Event()

        def step(pictures: int) -> None:
            if is_over.is_set():
                raise CancelledError
            advance(pictures)

        with ThreadPoolExecutor(self._workers) as pool, progress("Decoding", len(wanted)) as advance:
            try:
                list(pool.map(decode, pieces, itertools.repeat(step)))
            finally:
                is_over.set()  # Or Ctrl-C would wait for thousands of pictures.


def _decode_missing(
    store: Store, records: pa.Table, recipe: Recipe, spread: Callable[[pa.Table, _Decode], None]
) -> Decoded:
    cache = picture_cache(store, recipe)
    at_hand = pc.if_else(pc.is_null(records["error"]), records["sha1"], None)
    wanted = records.select(["key", "sha1", *ADDRESS_COLUMNS]).take(cache.missing(at_hand))
    if not len(wanted):
        return Decoded(0, {})
    with store.attempt() as scratch:
        # A file that has gone, or a lack of memory, says nothing about a picture and must not be remembered.
        failures = Cache(store, scratch, cache.facts)
        spread(wanted, _Decode(recipe, cache, failures, decoders()))
        absent = wanted["sha1"].take(cache.missing(wanted["sha1"])).to_pylist()
        errors = (
            {row["sha1"]: row["error"] for row in failures.index(["error"]).to_pylist()} if absent else {}
        )
    unread = {sha1: errors[sha1] for sha1 in absent if sha1 in errors}
    if lost := len(absent) - len(unread):
        raise RetriableError(
            f"The Beam runner reported success and left {lost} pictures undecoded. Try again."
        )
    return Decoded(len(wanted), unread)


def _pieces(rows: pa.Table, workers: int, largest: int) -> list[pa.Table]:
    """Equal pieces, as many for each worker. Rows stay together, since a table is read a block at a time."""
    count = min(len(rows), workers * math.ceil(len(rows) / workers / largest))
    bounds = np.linspace(0, len(rows), count + 1).astype(int).tolist()
    return [rows[start:end] for start, end in itertools.pairwise(bounds)]


@dataclass(frozen=True)
class _Decode:
    recipe: Recipe
    cache: Cache
    failures: Cache
    decoders: str
    """As the submitter has them, since it is the submitter that looks the errors up."""
    children: Decoders | None = None

    def __call__(self, piece: pa.Table, advance: Advance) -> None:
        files = read_pictures(piece, self.recipe.longer_side)
        results = self.children.prepare_all(files) if self.children else prepare_all(files, self.recipe)
        with self.cache.writer() as pictures, self.failures.writer() as failures:
            for sha1, result in zip(piece["sha1"].to_pylist(), results, strict=True):
                if isinstance(result, UnreadablePicture):
                    writer = failures if isinstance(result, UnreadableForNow) else pictures
                    writer.add(sha1, b"", error=str(result), decoders=self.decoders)
                else:
                    facts = {"fingerprint": result.fingerprint, **result.traits._asdict()}
                    pictures.add(sha1, result.jpeg, **facts)
                advance(1)
