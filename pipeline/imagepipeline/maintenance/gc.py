"""Garbage collection: frees what no version, live run or recent run needs.

A run pins an output and then waits for the lease "gc" to be free before it looks at it. So whatever is
unpinned while that lease is held can be moved away, and no run will have counted on it.

Only what matches a kind in `artifacts.layout` is looked at, since a store may share its folder with the
user's own `datasets/`. Where damage hides what a run or a model needs, more is spared, never less.
"""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.backbones import folders_of
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import HEAD_ONNX, ONNX, Classifier
from imagepipeline.artifacts.conversions import calibration_folder, classifier_folder
from imagepipeline.artifacts.evaluations import VerdictSummary
from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.jobs import texts_in
from imagepipeline.artifacts.old_formats import upgrade
from imagepipeline.artifacts.pins import INGESTING, collecting
from imagepipeline.artifacts.registry import Registry, model_names
from imagepipeline.artifacts.runs import PICTURES, RunSummary, has_ended
from imagepipeline.artifacts.versions import PRUNED, VersionFacts
from imagepipeline.maintenance.old_copies import share_backbones, unneeded_copies
from imagepipeline.maintenance.pins import pins_of
from imagepipeline_data.cache import SEGMENT, read_index
from imagepipeline_data.dataset import MANIFEST
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.progress import activity
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json, read_table
from imagepipeline_data.storage.layout import ATTEMPTS, BUNDLES, DAMAGED, DOWNLOADS, SITES, Kind
from imagepipeline_data.storage.outputs import Output

_SETTLING_SECONDS = 24 * 3600
"""Scratch files, which may be in use, and the downloads of an ingest that failed are spared this long."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Garbage:
    path: str
    size: int

    @property
    def kind(self) -> str:
        return "/".join(self.path.split("/")[: 2 if self.path.startswith("cache/") else 1])


@dataclass
class _Needs:
    store: Store
    things: set[Location] = field(default_factory=set)
    pictures: dict[Location, pa.Array] = field(default_factory=dict)
    """For a cache that is not needed whole, the `sha1`s whose segments are."""
    live_since: float = float("inf")
    """When the oldest live run or ingest began."""

    def add_pictures(self, caches: set[Location], sha1s: pa.ChunkedArray) -> None:
        for cache in {*caches, *(DOWNLOADS.at(self.store, site) for site in SITES)}:
            known = [self.pictures[cache]] if cache in self.pictures else []
            self.pictures[cache] = pc.unique(pa.chunked_array([*known, *sha1s.chunks], pa.string()))


def collect(store: Store, *, grace: timedelta, expiry: timedelta, dry_run: bool = False) -> list[Garbage]:
    """Spares all that is younger than `grace`. A run that has not ended is live until idle for `expiry`."""
    copies = share_backbones(store, dry_run=dry_run)
    if copies and grace:
        megabytes = sum(_survey(copy)[0] for copy in copies) / 1e6
        when = "after one that is no dry run" if dry_run else "from now"
        days = grace / timedelta(1)
        log.info(
            "Old versions repeat %.0f MB of backbones. A gc %g days %s frees them", megabytes, days, when
        )
    with activity("looking for garbage"):
        if dry_run:
            return list(_garbage(store, grace, expiry, repair=False, still_listed=copies))
        with collecting(store) as lease:
            garbage = list(_garbage(store, grace, expiry, repair=True))
            for each in garbage:
                lease.check()
                store.discard(store / each.path)
    with activity("deleting garbage"):
        for moved, _ in layout.TRASH.find(store):
            moved.remove()
    upgrade(store)  # Last, since a run that it rewrites counts as young again.
    return garbage


def _garbage(
    store: Store, grace: timedelta, expiry: timedelta, *, repair: bool, still_listed: Sequence[Location] = ()
) -> Iterator[Garbage]:
    """`still_listed` are the copies in old versions that a dry run would have made unneeded just now."""
    now, needs = time.time(), _Needs(store)
    old, expired = now - grace.total_seconds(), now - expiry.total_seconds()
    # Ingests, then runs, then versions: one that ends in between has made the next by then.
    _add_ingests(needs, expired)
    for run, _ in layout.RUNS.find(store):
        _add_run(needs, run, old=old, expired=expired, repair=repair)
    for name in model_names(store):
        _add_model(needs, Registry(store, name))

    settled = min(old, now - _SETTLING_SECONDS)
    deadlines = dict.fromkeys(
        (
            layout.RUNS,
            *layout.OUTPUTS,
            layout.CHECKPOINTS,
            layout.VERSIONS,
            layout.BACKBONES,
            layout.SECRETS,
            DAMAGED,
            BUNDLES,
        ),
        old,
    ) | dict.fromkeys(layout.SCRATCH, min(settled, needs.live_since))
    for kind, deadline in deadlines.items():
        for thing, _ in kind.find(store):
            if thing not in needs.things and layout.is_ours(kind, thing):
                size, _, modified = _survey(thing)
                # On S3, what does not count as being there yet may be on its way, like a scratch file.
                if modified < deadline and (modified < settled or thing.exists()):
                    yield Garbage(store.relative(thing), size)
    for kind in layout.CACHES:
        yield from _unneeded_segments(needs, kind, settled if kind == DOWNLOADS else old)
    unread = min(old, needs.live_since)
    for copy in (*unneeded_copies(store, unread), *(still_listed if now <= unread else ())):
        yield Garbage(store.relative(copy), _survey(copy)[0])


def _add_ingests(needs: _Needs, expired: float) -> None:
    for attempt, entry in ATTEMPTS.find(needs.store):
        marker = (attempt / INGESTING).stat() if entry.is_folder else None
        if marker and (began := marker.modified_ns / 1e9) >= expired:
            needs.things |= {DOWNLOADS.at(needs.store, site) for site in SITES}
            needs.live_since = min(needs.live_since, began)


def _add_run(needs: _Needs, run: Location, *, old: float, expired: float, repair: bool) -> None:
    if not run.exists():  # On S3, an ingest is publishing it, or a collection was killed.
        return
    store, (_, began, modified) = needs.store, _survey(run)
    live = not has_ended(store, run.parent.name, run.name) and modified >= expired
    if not live and modified < old:
        return
    pinned = pins_of(store, run, repair=repair)
    caches = set() if live else _caches_among(store, pinned)
    secrets = layout.SECRETS.at(store, run.parent.name, run.name)  # They are written before their version.
    needs.things |= {run, secrets} | (pinned - caches)
    if live:
        needs.live_since = min(needs.live_since, began)
    try:
        needs.add_pictures(caches, sha1s := read_table(run / PICTURES, ["sha1"])["sha1"])
        if not len(sha1s):  # It scored a partition at a time, and has no list to go by.
            needs.things |= caches
        job = Output.open(run).summary_as(RunSummary).job
    except Damaged as damage:
        log.warning("%s Whatever its run has pinned is spared.", damage)
        needs.things |= caches
        return
    if live:
        _add_named(needs, job)


def _add_named(needs: _Needs, job: Json) -> None:
    """Adds what a job's paths point at in the store, such as the run that it warm-starts from."""
    store = needs.store
    for path in (Location.parse(text) for text in texts_in(job) if text.startswith(store.root.uri)):
        needs.things |= {thing for kind in layout.ALL if (thing := kind.holding(store, path))}
        if run := layout.RUNS.holding(store, path):
            pinned = pins_of(store, run, repair=False)
            needs.things |= pinned - _caches_among(store, pinned)


def _caches_among(store: Store, things: set[Location]) -> set[Location]:
    return {thing for thing in things if store.relative(thing).startswith("cache/")}


def _add_model(needs: _Needs, registry: Registry) -> None:
    """A version's folder goes only if the history says that its run lost a race and was not promoted."""
    store, folders = needs.store, {folder for folder, _ in layout.VERSIONS.find(needs.store, registry.name)}
    try:
        history = registry.history()
    except Damaged as damage:
        log.warning('Everything of "%s" is spared. %s', registry.name, with_way_out(damage))
        history, unlisted = History(), list(folders)
    else:
        unlisted = registry.unlisted(history)
    if unlisted:  # Their reports are not known, so all of this model's are spared.
        needs.things |= _verdicts_of(store, registry.name)
    for folder in filter(Location.exists, unlisted):  # On S3, one may be half written.
        _add_version(needs, folder, is_current=True)
        needs.things.add(layout.RUNS.at(store, registry.name, folder.name))  # It shows that an entry is lost.
    for number in history.promotions:
        version = registry.version_in(history, number)
        needs.things.add(version.report.parent)
        _add_version(needs, version.folder, is_current=number == history.current)
    if history.verdicts:
        needs.things.add((store / history.verdicts[-1].report).parent)


def _add_version(needs: _Needs, folder: Location, *, is_current: bool) -> None:
    """The current version also keeps what its job names, its features and its calibration, to retrain."""
    store, name = needs.store, folder.parent.parent.name
    needs.things |= {folder, layout.SECRETS.at(store, name, folder.name)}
    if (folder / PRUNED).exists():
        return
    try:
        classifier, sha1s = Classifier.open(folder), read_table(folder / MANIFEST, ["sha1"])["sha1"]
        if is_current:
            _add_named(needs, Output.open(folder).summary_as(VersionFacts).job)
        if not any(map(classifier.files.has, (HEAD_ONNX, ONNX))):
            needs.things.add(classifier_folder(store, classifier))  # It was converted after it was packaged.
    except Damaged as damage:
        log.warning("%s Every backbone is spared.", with_way_out(damage))
        needs.things |= {backbone for backbone, _ in layout.BACKBONES.find(store)}
        return
    for key in filter(None, (classifier.backbone_key, classifier.quantized_from)):
        needs.things |= folders_of(store, key)
    caches = [picture_cache(store, classifier.recipe)]
    if is_current and classifier.backbone_key:
        caches.append(feature_cache(store, classifier.backbone_key))
        needs.things.add(
            calibration_folder(store, classifier.quantized_from or classifier.backbone_key, name)
        )
    needs.add_pictures({cache.folder for cache in caches}, sha1s)


def _verdicts_of(store: Store, name: str) -> set[Location]:
    """The verdicts' folders that are this model's, or cannot say whose they are."""
    folders = {folder for folder, _ in layout.VERDICTS.find(store)}
    for folder in list(folders):
        with suppress(Damaged):
            if (store / Output.open(folder).summary_as(VerdictSummary).run).parent.name != name:
                folders.remove(folder)
    return folders


def _unneeded_segments(needs: _Needs, kind: Kind, deadline: float) -> Iterator[Garbage]:
    """A segment goes only whole, since runs hold offsets into it. A catalogue goes with the last one."""
    store = needs.store
    for folder, found in itertools.groupby(kind.find(store), lambda each: each[0].parent):
        files = {file.name: entry for file, entry in found}
        old = {name for name, entry in files.items() if entry.modified_ns / 1e9 < deadline}
        if folder in needs.things or not old:
            continue
        if folder in needs.pictures:
            old -= _segments_holding(folder, old, needs.pictures[folder])
        if len(old) < len(files):
            old = {name for name in old if name.endswith(SEGMENT)}
        yield from (Garbage(store.relative(folder / name), files[name].size) for name in sorted(old))


def _segments_holding(folder: Location, names: set[str], sha1s: pa.Array) -> set[str]:
    indexes = []
    for name in (name for name in names if name.endswith(SEGMENT)):
        with suppress(Damaged):  # Nothing can be read from such a segment.
            index = read_index(folder / name, ["sha1"])
            indexes.append(index.append_column("segment", pa.repeat(name, len(index))))
    if not indexes:
        return set()
    rows = pa.concat_tables(indexes)
    return set(rows["segment"].filter(pc.is_in(rows["sha1"], sha1s)).unique().to_pylist())


def _survey(location: Location) -> tuple[int, float, float]:
    """The bytes in a file or tree, and when its oldest and newest files were written."""
    files = [file for _, file in location.walk()] if location.may_be_folder() else []
    if not files and not (files := list(filter(None, [location.stat()]))):
        return 0, time.time(), time.time()
    times = [file.modified_ns / 1e9 for file in files]
    return sum(file.size for file in files if not file.is_folder), min(times), max(times)
