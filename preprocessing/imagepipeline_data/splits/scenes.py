"""Gathers the pictures that show one scene, by their pixels, their names and when they were taken."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.cache import Cache, Sha1s
from imagepipeline_data.relatives.links import Links, components
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Store

_ROBOFLOW_NAME = r"(?P<original>[^/]+)\.rf\.\w+\.\w+$"
_BURST_SECONDS, _MOST_BY_HINT = 2, 50
_NEVER_A_CROWD = 12


class Scenes(NamedTuple):
    pairs: np.ndarray
    """Has nodes that show one scene."""
    is_crowded: np.ndarray
    """Says for each picture whether it was left out of the pairs, since its scene fills most of its class."""


def search_for_relatives(cache: Cache, name: str, sha1s: Sha1s, threads: int) -> None:
    """Searches those of the cache's pictures that this model's ledger has not searched, and records them."""
    while True:
        ledger = Ledger.read(cache.store, name)
        new = pc.unique(sha1s.filter(pc.invert(pc.is_in(sha1s, ledger.searched["sha1"])))).sort()
        if not len(new):
            return
        from imagepipeline_data.relatives.search import search

        if ledger.note_searched(search(cache, ledger.searched, ledger.signatures(), new, threads)):
            return


def are_related_to(
    store: Store, name: str, pictures: pa.Table, others: Sha1s, is_exclusive: bool = True
) -> np.ndarray:
    """Says for each picture, by its `sha1` and `label`, whether it shows a scene that one of the others does.

    A search records only enough matches to hold a scene together. Of a scene that fills its class, those
    are all that count.
    """
    searched = Ledger.read(store, name).searched
    pairs, node = Links.of(searched).related(), pc.index_in(pictures["sha1"], searched["sha1"]).to_numpy()
    scene, is_other = components(len(searched), pairs), np.asarray(pc.is_in(searched["sha1"], others))
    is_crowded = _are_crowded(scene, node, classes_in(pictures, is_exclusive))
    is_related = np.isin(scene, scene[is_other]) & ~is_crowded
    is_related[pairs[is_other[pairs[:, ::-1]]]] = True
    return is_related[node]


def classes_in(pictures: pa.Table, is_exclusive: bool) -> np.ndarray:
    """Numbers the classes. With several labels a picture has no one class, so all count as one."""
    return pc.index_in(pictures["label"], pictures["label"]).to_numpy() * is_exclusive


def find_scenes(
    pictures: pa.Table, node: np.ndarray, sha1s: pa.Array, searched: pa.Table, classes: np.ndarray
) -> Scenes:
    """`node` has each picture's place among the `sha1s`, and `classes` has a number for its class.

    Where everything stands before one backdrop, the whole class matches. As one group it could not be
    split at all, so its pictures count as unrelated.
    """
    links = Links.of(searched)
    rows = pc.index_in(sha1s, searched["sha1"]).fill_null(-1).to_numpy()
    by_pixels = pairs_within(np.append(components(links.pictures, links.related()), -1)[rows])
    labels = pc.index_in(pictures["label"], pictures["label"]).to_numpy()
    by_hints = [node[pairs_within(_if_plausible(hint, labels))] for hint in _hints(pictures, labels)]
    scene = components(len(sha1s), np.concatenate([by_pixels, *by_hints]))
    is_crowded = _are_crowded(scene, node, classes)
    return Scenes(pairs_within(np.where(is_crowded, -1, scene)), is_crowded[node])


def _are_crowded(scene: np.ndarray, node: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Says for each node whether its scene fills most of a class."""
    count = len(scene)
    classes, node = np.divmod(np.unique(classes.astype(np.int64) * count + node), count)
    cells, sizes = np.unique(classes * count + scene[node], return_counts=True)
    fills_its_class = sizes > np.maximum(np.bincount(classes)[cells // count] / 2, _NEVER_A_CROWD)
    return np.isin(scene, cells[fills_its_class] % count)


def pairs_within(groups: np.ndarray) -> np.ndarray:
    """Pairs each position with the first of its group. A negative group is none."""
    _, firsts, group = np.unique(groups, return_index=True, return_inverse=True)
    pairs = np.c_[firsts[group], np.arange(len(groups))]
    return pairs[(groups >= 0) & (pairs[:, 0] != pairs[:, 1])]


def _hints(pictures: pa.Table, labels: np.ndarray) -> list[np.ndarray]:
    """Numbers the pictures by the name before Roboflow's `.rf.`, and by their burst. Without one, -1."""
    names = pc.struct_field(pc.extract_regex(pictures["key"], _ROBOFLOW_NAME), "original")
    name = pc.index_in(names, names, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)
    times = pictures["taken"].cast(pa.float64()).fill_null(np.nan).to_numpy()
    order, burst = np.argsort(times), np.empty(len(times), np.int64)
    burst[order] = np.cumsum(np.diff(times[order], prepend=-np.inf) > _BURST_SECONDS)
    return [np.where(name < 0, -1, name * len(labels) + labels), np.where(np.isnan(times), -1, burst)]


def _if_plausible(hint: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Drops what many pictures or several labels share: a name like `image.jpg`, or a clock that stood."""
    _, firsts, group, sizes = np.unique(hint, return_index=True, return_inverse=True, return_counts=True)
    is_mixed = np.bincount(group, labels != labels[firsts[group]]) > 0
    return np.where((is_mixed | (sizes > _MOST_BY_HINT))[group], -1, hint)
