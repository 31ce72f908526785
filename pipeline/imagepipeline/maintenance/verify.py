"""Checks everything in a store and, if asked, repairs what it can. Nothing is deleted."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import ARCHITECTURE, BACKBONE_ONNX, HEAD_ONNX, INT8, ONNX, Classifier
from imagepipeline.artifacts.evaluations import FINDINGS, REPORT
from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.artifacts.metrics import METRICS
from imagepipeline.artifacts.old_formats import Upgraded, events_with_params, stray_secrets, upgrade
from imagepipeline.artifacts.pins import Pin
from imagepipeline.artifacts.registry import Registry, histories, model_names, read_entry
from imagepipeline.artifacts.reviews import Review, ReviewEntry, check_copy
from imagepipeline.artifacts.runs import SECRETS, StageRecord
from imagepipeline.artifacts.trainings import HISTORY
from imagepipeline.artifacts.versions import PRUNED, Version
from imagepipeline.maintenance import repairs
from imagepipeline.maintenance.pins import pins_of
from imagepipeline.training.checkpoints import SUFFIX, read_checkpoint
from imagepipeline_data.cache import SEGMENT, check_segment
from imagepipeline_data.dataset import MANIFEST
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.progress import activity, progress
from imagepipeline_data.splits.ledger import ledger_journal
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage import layout as data
from imagepipeline_data.storage.bundles import read_bundle
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import read_json, read_table
from imagepipeline_data.storage.journal import MirroredJournal
from imagepipeline_data.storage.layout import Kind
from imagepipeline_data.storage.outputs import SUMMARY, Output
from imagepipeline_data.storage.private import KEY_VARIABLE, is_exposed

Repair = Callable[[Damaged], bool]
"""Returns whether the damage is gone."""


@dataclass(frozen=True)
class Problem:
    status: Literal["damaged", "repaired", "note"]
    file: str
    message: str


@dataclass(frozen=True)
class _Check:
    thing: Location
    read: Callable[[Location], object]
    repair: Repair | None = None
    may_vanish: bool = True
    """Runs and `gc` go on meanwhile, and remove such things."""


def verify_store(
    store: Store, model: str | None = None, *, repair: bool = False
) -> tuple[int, list[Problem]]:
    """Returns how many things were checked, and what is wrong.

    Given a model, it checks only that one's files and the outputs and caches that its runs have used.
    """
    names = sorted({*model_names(store), *(folder.name for folder, _ in data.LEDGERS.find(store))})
    if model:
        if (model := Registry(store, model).name) not in names:
            raise UserError(f'There is no model "{model}" in {store.root}. {did_you_mean(model, names)}')
        names = [model]
    if repair:  # A backup or a host with an older release may have brought old files back.
        upgrade(store, again=True)
    checked, problems = 0, list[Problem]()
    with activity("verifying"):
        # Journals first: once repaired, they say which versions and reports there must be.
        for find in (_journal_checks, _version_checks, _review_checks):
            checks = [check for name in names for check in find(store, name)]
            checked += len(checks)
            problems += _perform(checks, repair)
        checks = list(_other_checks(store))
        if model:
            used = _used_by(store, model)
            checks = [check for check in checks if any(check.thing.is_within(each) for each in used)]
        problems += _perform(checks, repair)
        problems += (*_readable_secrets(store, [model] if model else []), *_notes(store, names))
    return checked + len(checks), list({problem.file: problem for problem in problems}.values())


def _used_by(store: Store, name: str) -> set[Location]:
    runs = [run for run, _ in layout.RUNS.find(store, name)]
    return {
        *runs,
        *_backbones_of_versions(store, name),
        *(thing for run in runs for thing in pins_of(store, run, repair=False)),
    }


def _perform(checks: list[_Check], repair: bool) -> Iterator[Problem]:
    with progress("Verifying", len(checks), "things") as advance:
        for check in checks:
            try:
                check.read(check.thing)
            except PermissionError:
                yield Problem(
                    "note", check.thing.uri, f"{check.thing} was not checked: this user may not read it."
                )
            except Damaged as damage:
                if check.may_vanish and not check.thing.exists():
                    continue
                if repair and check.repair and check.repair(damage):
                    yield Problem("repaired", damage.file.uri, str(damage))
                else:
                    yield Problem("damaged", damage.file.uri, str(_advised(damage, check)))
            advance(1)


def _advised(damage: Damaged, check: _Check) -> Damaged | str:
    kind = layout.kind_of(damage.file)
    if check.repair and (kind is None or kind.is_rebuildable):
        return f"{damage} `imagepipeline verify --repair` sets it aside."
    return with_way_out(damage)


def _journal_checks(store: Store, name: str) -> Iterator[_Check]:
    journals: list[tuple[MirroredJournal, Callable[[Location], object]]] = [
        (Registry(store, name).journal, read_entry),
        (ledger_journal(store, name), read_table),
        (Review(store, name).journal, ReviewEntry.read),
    ]
    for journal, read in journals:
        for number in range(1, journal.length() + 1):
            entry, copy = journal.entry(number), journal.copies.entry(number)
            yield _Check(entry, read, functools.partial(repairs.restore, store, copy, read), may_vanish=False)
            if copy.exists():
                yield _Check(copy, read, functools.partial(repairs.restore, store, entry, read))


def _version_checks(store: Store, name: str) -> Iterator[_Check]:
    registry = Registry(store, name)
    yield _Check(registry.journal.folder, lambda _: registry.history(), may_vanish=False)
    try:
        history = registry.history()
    except Damaged:
        return
    if history.promotions and not (ledger := ledger_journal(store, name)).length():
        yield _Check(ledger.entry(1), read_table, may_vanish=False)
    for number, verdict in history.promotions.items():
        version = registry.version_in(history, number)
        yield _Check(version.folder, functools.partial(_check_version, version), may_vanish=False)
        short_report = functools.partial(repairs.replace_report, store, verdict)
        yield _Check(version.report.parent, _check_verdict, short_report, may_vanish=False)


def _review_checks(store: Store, name: str) -> Iterator[_Check]:
    with suppress(Damaged):  # The checks of its journal have said so.
        for decision in (review := Review(store, name).refresh()).decisions.values():
            if decision.copy_sha1:
                check = functools.partial(check_copy, decision)
                yield _Check(review.copy_of(decision.sha1), check, may_vanish=False)


def _check_version(version: Version, _: Location) -> None:
    version.check_own_files()
    version.check(quick=True)  # Its backbone is read once, for all the versions that share it.
    if version.facts.has_secrets and not version.is_pruned:
        read_json(version.secrets_file)


def _other_checks(store: Store) -> Iterator[_Check]:
    """The things that can be made again, or done without."""

    def dispensable(thing: Location, read: Callable[[Location], object]) -> _Check:
        return _Check(thing, read, functools.partial(repairs.set_aside, store, thing))

    readers: dict[Kind, Callable[[Location], object]] = {
        layout.RUNS: _check_output,
        layout.STAGE_RESULTS: StageRecord.read,
        layout.REQUESTS: read_table,
        data.UPGRADED: Upgraded.read,
        **dict.fromkeys((*layout.OUTPUTS, layout.WEIGHTS, layout.EXAMPLES), _check_output),
        **dict.fromkeys((*layout.CACHES, layout.TEXTS, layout.PREDICTION_SEGMENTS), _check_cache_file),
        **dict.fromkeys(layout.NOTES_ON_SOURCES, read_table),
        data.BUNDLES: lambda file: sum(1 for _ in read_bundle(file)),
    }
    reports = _reports_of_versions(store)
    for kind, read in readers.items():
        for thing, _ in kind.find(store):
            is_cache = kind == layout.PREDICTIONS and not (thing / SUMMARY).exists()
            if thing in reports or is_cache or not _is_or_was_ours(kind, thing):
                continue
            yield dispensable(thing, read)
    needed = _backbones_of_versions(store)
    for folder, _ in layout.BACKBONES.find(store):
        yield _Check(folder, _check_output) if folder in needed else dispensable(folder, _check_output)
    for file, _ in layout.PINS.find(store):
        yield _Check(file, Pin.read, functools.partial(repairs.pin_again, store))
    for folder, _ in layout.CHECKPOINTS.find(store):
        for path, _ in folder.walk() if layout.is_ours(layout.CHECKPOINTS, folder) else ():
            if path.endswith((SUFFIX, ".json")):
                yield dispensable(folder / path, read_checkpoint if path.endswith(SUFFIX) else read_json)
    for kind in (data.COMMONS_CHOICES, data.COMMONS_LISTINGS, data.COMMONS_PAUSES):
        yield from (dispensable(file, read_json) for file in _journal_files(store, kind))
    for file in _journal_files(store, data.LEASES):
        yield _Check(file, read_json, functools.partial(repairs.renew_lease, store))


def _is_or_was_ours(kind: Kind, thing: Location) -> bool:
    """An output that has lost its summary still has other files by which it is known."""
    known = (MANIFEST, ARCHITECTURE, HISTORY, METRICS, FINDINGS, "environment.tar", "digits")
    converted = (BACKBONE_ONNX, HEAD_ONNX, ONNX, INT8)
    return (
        kind == layout.WEIGHTS
        or layout.is_ours(kind, thing)
        or any((thing / name).exists() for name in (*known, *converted))
    )


def _journal_files(store: Store, kind: Kind) -> Iterator[Location]:
    for folder, entry in kind.find(store):
        paths = (path for path, _ in folder.walk()) if entry.is_folder else ()
        yield from (folder / path for path in paths if re.search(r"(^|/)\d{8}\.json$", path))


def _reports_of_versions(store: Store) -> set[Location]:
    whole, damaged = histories(store)
    if damaged:  # Any report may be a version's, so none is set aside.
        return {folder for folder, _ in layout.VERDICTS.find(store)}
    return {
        (store / each.report).parent for history in whole.values() for each in history.promotions.values()
    }


def _backbones_of_versions(store: Store, *name: str) -> set[Location]:
    needed: set[Location] = set()
    for folder, _ in layout.VERSIONS.find(store, *name):
        try:
            needed |= set(
                () if (folder / PRUNED).exists() else Classifier.open(folder).stored_backbones().values()
            )
        except Damaged:  # It may need any of them.
            return {backbone for backbone, _ in layout.BACKBONES.find(store)}
    return needed


def _check_output(folder: Location) -> None:
    Output.open(folder).check()


def _check_verdict(folder: Location) -> None:
    Output.open(folder).require(REPORT)
    _check_output(folder)


def _check_cache_file(file: Location) -> None:
    (check_segment if file.name.endswith(SEGMENT) else read_table)(file)


def _readable_secrets(store: Store, name: list[str]) -> Iterator[Problem]:
    if not store.root.is_on_s3:
        return
    files = [run / SECRETS for run, _ in layout.RUNS.find(store, *name)]
    files += [file for file, _ in layout.SECRETS.find(store, *name)]
    advice = f"Set {KEY_VARIABLE} and run `imagepipeline verify --repair`, which encrypts it."
    found = dict.fromkeys((*filter(is_exposed, files), *stray_secrets(store)), advice)
    found |= dict.fromkeys(events_with_params(store), "Delete it, and run `imagepipeline verify --repair`.")
    for file, fix in found.items():
        yield Problem("damaged", file.uri, f"{file} shows secrets to every reader of the bucket. {fix}")


def _notes(store: Store, names: list[str]) -> Iterator[Problem]:
    """What is not damage, but needs a person's eye."""
    for name in names:
        with suppress(Damaged):
            for folder in (registry := Registry(store, name)).unlisted(registry.history()):
                yield Problem(
                    "note",
                    folder.uri,
                    f"{folder} is in no entry of the history. If its run was killed for good, delete it.",
                )
