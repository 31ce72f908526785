"""Searches for the relatives of new pictures, among each other and all that were searched before.

Aligning a pair costs several times as much as a signature. So pairs are tried in order of promise, and the
search stops once they keep failing. Clean data costs little more than its signatures, and a set that is full
of copies is searched to the bottom.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from imagepipeline_data.cache import Cache
from imagepipeline_data.progress import activity, progress
from imagepipeline_data.relatives.alignment import View, likeness, view_of
from imagepipeline_data.relatives.links import LOOKALIKE, RELATED, SCHEMA, Links, components
from imagepipeline_data.relatives.neighbours import nearest
from imagepipeline_data.relatives.signatures import LENGTH, signatures_of

_NEIGHBOURS = 16
_MISSES_AT_FIRST, _MISSES_FOR_A_PICTURE, _MISSES_FOR_A_HIT = 48, 0.05, 2
_TRIES_BETWEEN_GROUPS = 3
_AT_ONCE = 32


def search(
    cache: Cache, searched: pa.Table, known: Iterable[pa.ChunkedArray], new: pa.Array, threads: int
) -> pa.Table:
    """Returns a row in `SCHEMA` for each new `sha1`, whose picture must be in the cache.

    `known` has the signatures of the pictures that were `searched` before.
    """
    sha1s = pa.concat_arrays([*searched["sha1"].chunks, new])
    stored = cache.find(sha1s).select(["segment", "offset", "length"]).combine_chunks()
    signatures, start = np.empty((len(sha1s), LENGTH), np.int8), 0
    for block in known:
        rows = slice(start, start := start + len(block))
        signatures[rows] = np.frombuffer(b"".join(block.to_pylist()), np.int8).reshape(-1, LENGTH)
    with ThreadPoolExecutor(threads) as pool:
        with threadpool_limits(1):
            signatures[start:] = _signatures(cache, stored[start:], pool)
        with activity(f"searching {len(sha1s):,} pictures for relatives"):
            pairs = _by_promise(signatures, len(searched))
            # `gc` may have freed a picture that has left the source.
            pairs = pairs[np.asarray(stored["length"].is_valid())[pairs].all(axis=1)]
            with threadpool_limits(1):
                judge = functools.partial(_likenesses, cache, stored, pool)
                found = list(_matches(pairs, Links.of(searched), judge, len(new)))
    relatives: list[list[dict[str, object]]] = [[] for _ in range(len(new))]
    for earlier, later, value in found:
        relatives[later - len(searched)].append({"sha1": sha1s[earlier].as_py(), "likeness": value})
    return pa.table([new, [row.tobytes() for row in signatures[start:]], relatives], schema=SCHEMA)


def _signatures(cache: Cache, stored: pa.Table, pool: Executor) -> np.ndarray:
    order = pc.sort_indices(stored, [("segment", "ascending"), ("offset", "ascending")]).to_numpy()
    signatures, jpegs = np.empty((len(stored), LENGTH), np.int8), cache.read(stored.take(order))
    with progress("Looking for relatives", len(stored)) as advance:
        for rows in np.split(order, range(2048, len(order), 2048)):
            batches = chunked(itertools.islice(jpegs, len(rows)), _AT_ONCE)
            signatures[rows] = np.concatenate(list(pool.map(signatures_of, batches)))
            advance(len(rows))
    return signatures


def _by_promise(signatures: np.ndarray, first_new: int) -> np.ndarray:
    """Returns each new picture's pairs with its neighbours, earlier row first, and the likeliest pair first.

    A pair is promising if it is close, and more so if its other neighbours are far.
    """
    new = np.arange(first_new, len(signatures), dtype=np.int32)
    rows, distances = nearest(signatures, new, _NEIGHBOURS)
    exists = np.isfinite(distances)
    furthest = np.where(exists, distances, 0).max(axis=1, keepdims=True)
    order = np.argsort((distances / (furthest + 1) ** 0.75)[exists], kind="stable")
    return np.sort(np.c_[new[np.nonzero(exists)[0]], rows[exists]])[order]


def _matches(
    pairs: np.ndarray, known: Links, judge: Callable[[np.ndarray], list[float]], new: int
) -> Iterator[tuple[int, int, float]]:
    """Yields the pairs that are at least look-alikes, with their likeness."""
    groups, misses = DisjointSet(np.unique(pairs).tolist()), Counter[frozenset[int]]()
    related = known.pairs[known.likeness >= RELATED]
    scenes = components(known.pictures, related)  # Only those that a pair touches are worth their objects.
    for one, other in related[np.isin(scenes[related[:, 0]], scenes[pairs[pairs < known.pictures]])].tolist():
        groups.add(one)
        groups.add(other)
        groups.merge(one, other)

    def worth_trying() -> Iterator[tuple[int, int]]:
        tried = set()
        for pair in (tuple(each.tolist()) for each in pairs):
            between = frozenset(groups[each] for each in pair)
            if len(between) == 2 and misses[between] < _TRIES_BETWEEN_GROUPS and pair not in tried:
                tried.add(pair)
                yield pair

    allowance = _MISSES_AT_FIRST + _MISSES_FOR_A_PICTURE * new
    for batch in chunked(worth_trying(), _AT_ONCE):
        for (one, other), value in zip(batch, judge(np.array(batch)), strict=True):
            if value >= LOOKALIKE:
                yield one, other, value
            if value >= RELATED:
                allowance += _MISSES_FOR_A_HIT * groups.merge(one, other)
            else:
                allowance -= 1
                misses[frozenset((groups[one], groups[other]))] += 1
        if allowance <= 0:
            return


def _likenesses(cache: Cache, stored: pa.Table, pool: Executor, pairs: np.ndarray) -> list[float]:
    rows = np.unique(pairs)
    views: dict[int, View] = dict(zip(rows, pool.map(view_of, cache.read(stored.take(rows))), strict=True))
    return list(pool.map(lambda pair: likeness(views[pair[0]], views[pair[1]]), pairs))
