"""Garbage collection: frees what no version, live run or recent run needs.

A run pins an output and then waits for the lease "gc" to be free before it looks at it. So whatever is
unpinned while that lease is held can be moved away, and no run will have counted on it.
"""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.model.features import feature_cache
from imagepipeline.registry.history import Registry, model_names
from imagepipeline.registry.version import MANIFEST, Version
from imagepipeline_data.cache import Cache
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import read_json, read_table
from imagepipeline_data.storage.leases import hold
from imagepipeline_data.storage.store import read_summary

_OUTPUTS = (
    "runs/*/*",
    "datasets/*",
    "exports/*",
    "trainings/*",
    "checkpoints/*",
    "predictions/*",
    "evaluations/*",
    "verdicts/*",
    "environments/*",
    "registry/*/versions/*",
)
"""Ledgers, histories, pretrained weights, file hashes and what sources remember are never looked at."""
_SCRATCH = ("attempts/*", "tasks/*")
_DOWNLOADS = "cache/downloads/*"
_TRASH = "trash"
_OUR_NAME = re.compile(r"[0-9a-f]{24}|^\d{8}T\d{6}-[0-9a-f]{8}$")
"""Holds a key, or is a run's id. A store may share its folder with the user's own `datasets/`."""
_INGEST_SECONDS = 24 * 3600
"""An ingest has no run to pin with until it ends, so its scratch and downloads are spared this long."""


@dataclass(frozen=True)
class Garbage:
    path: str
    size: int

    @property
    def kind(self) -> str:
        return "/".join(self.path.split("/")[: 2 if self.path.startswith("cache/") else 1])


@dataclass
class _Needs:
    paths: set[str] = field(default_factory=set)
    pictures: dict[str, pa.Array] = field(default_factory=dict)
    """For a cache that is not needed whole, the `sha1`s whose segments are."""
    live_since: float = float("inf")
    """When the oldest live run began."""

    def add_pictures(self, cache: str, sha1s: pa.ChunkedArray) -> None:
        known = [self.pictures[cache]] if cache in self.pictures else []
        self.pictures[cache] = pc.unique(pa.chunked_array([*known, *sha1s.chunks], pa.string()))


def collect(store: Store, *, grace: timedelta, expiry: timedelta, dry_run: bool = False) -> list[Garbage]:
    """Spares all that is younger than `grace`. A run that has not ended is live until idle for `expiry`."""
    if dry_run:
        return list(_garbage(store, grace, expiry))
    with hold(store, "gc") as lease:
        garbage = list(_garbage(store, grace, expiry))
        for each in garbage:
            lease.check()
            # Removing a folder in place could be cut short, and leave a part that passes for the whole.
            with suppress(FileNotFoundError):
                (store / each.path).publish(store / f"{_TRASH}/{uuid.uuid4().hex}")
    for moved in _ours(store.root, f"{_TRASH}/*"):
        moved.remove()
    return garbage


def _garbage(store: Store, grace: timedelta, expiry: timedelta) -> Iterator[Garbage]:
    now, needs = time.time(), _Needs()
    old = now - grace.total_seconds()
    # Runs before versions: a run that ends in between has put its version in the registry by then.
    for run in _ours(store.root, "runs/*/*"):
        _add_run(needs, store, run, old=old, expired=now - expiry.total_seconds())
    for name in model_names(store):
        history = (registry := Registry(store, name)).history()
        for number in history.promotions:
            _add_version(
                needs, store, registry.version_in(history, number), current=number == history.current
            )
        if history.verdicts:
            needs.paths.add(store.relative((store / history.verdicts[-1].report).parent))

    settled = min(old, now - _INGEST_SECONDS)
    deadlines = dict.fromkeys(_OUTPUTS, old) | dict.fromkeys(_SCRATCH, min(settled, needs.live_since))
    for pattern, deadline in deadlines.items():
        for output in _ours(store.root, pattern):
            if (path := store.relative(output)) not in needs.paths:
                size, _, modified = _survey(output)
                if modified < deadline:
                    yield Garbage(path, size)
    for pattern, deadline in {"cache/pictures/*": old, "cache/features/*": old, _DOWNLOADS: settled}.items():
        for folder in _matching(store.root, pattern):
            if store.relative(folder) not in needs.paths:
                yield from _unneeded_segments(Cache(store, folder), needs, deadline)


def _add_run(needs: _Needs, store: Store, run: Location, *, old: float, expired: float) -> None:
    _, began, modified = _survey(run)
    ended = any((run / f"{stage}.json").exists() for stage in ("promote", "score"))
    live = not ended and modified >= expired
    if not live and modified < old:
        return
    needs.paths.add(store.relative(run))
    pins = _pins(run)
    caches = set() if live else {path for path in pins if path.startswith("cache/")}
    needs.paths |= pins - caches
    sha1s = read_table(run / "pictures.parquet", ["sha1"])["sha1"]
    for cache in caches | _downloads(store):
        needs.add_pictures(cache, sha1s)
    if live:
        needs.live_since = min(needs.live_since, began)
        start = (read_summary(run)["job"]["model"].get("warm_start") or {}).get("path") or ""
        if start.startswith(f"{store.root.uri}/"):
            needs.paths |= {store.relative(Location.parse(start))}
            needs.paths |= _pins(Location.parse(start)) if start.startswith((store / "runs/").uri) else set()


def _add_version(needs: _Needs, store: Store, version: Version, *, current: bool) -> None:
    """The current version keeps its features too, so that the next retraining costs only what is new."""
    needs.paths |= {store.relative(version.folder), store.relative(version.report.parent)}
    classifier = version.classifier
    caches = [picture_cache(store, classifier.recipe)]
    if current and classifier.backbone_key:
        caches.append(feature_cache(store, classifier.backbone_key))
    sha1s = read_table(version.folder / MANIFEST, ["sha1"])["sha1"]
    for cache in {store.relative(cache.folder) for cache in caches} | _downloads(store):
        needs.add_pictures(cache, sha1s)


def _unneeded_segments(cache: Cache, needs: _Needs, deadline: float) -> Iterator[Garbage]:
    """A segment goes only whole, since runs hold offsets into it."""
    path, segments = cache.store.relative(cache.folder), set(cache.segments())
    old = [
        each for each in cache.folder.entries() if each.name in segments and each.modified_ns / 1e9 < deadline
    ]
    needed = set()
    if old and path in needs.pictures:
        index = pa.concat_tables(cache.segment_index(each.name, ["sha1"]) for each in old)
        holding = index["segment"].filter(pc.is_in(index["sha1"], needs.pictures[path]))
        needed = set(holding.unique().to_pylist())
    return (Garbage(f"{path}/{segment.name}", segment.size) for segment in old if segment.name not in needed)


def _pins(run: Location) -> set[str]:
    return {read_json(pin)["path"] for pin in _matching(run, "pins/*")}


def _downloads(store: Store) -> set[str]:
    return {store.relative(folder) for folder in _matching(store.root, _DOWNLOADS)}


def _ours(folder: Location, pattern: str) -> list[Location]:
    return [match for match in _matching(folder, pattern) if _OUR_NAME.search(match.name)]


def _matching(folder: Location, pattern: str) -> list[Location]:
    first, _, rest = pattern.partition("/")
    if first == "*":
        children = [folder / entry.name for entry in folder.entries() if entry.is_folder or not rest]
    else:
        children = [folder / first]
    return [match for child in children for match in _matching(child, rest)] if rest else children


def _survey(location: Location) -> tuple[int, float, float]:
    """The bytes in a file or tree, and when its oldest and newest files were written."""
    entry = location.stat()
    if entry is None:
        return 0, time.time(), time.time()
    files = [file for _, file in location.walk()] if entry.is_folder else [entry]
    times = [file.modified_ns / 1e9 for file in files or [entry]]
    return sum(file.size for file in files), min(times), max(times)
