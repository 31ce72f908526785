"""What older releases stored otherwise. Whatever writes to a store first calls `upgrade`."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from imagepipeline.artifacts import keyed, layout
from imagepipeline.artifacts.jobs import Secrets, take_secrets, thaw
from imagepipeline.artifacts.registry import Registry, model_names, read_entry
from imagepipeline.artifacts.runs import SECRETS
from imagepipeline.artifacts.versions import PRUNED, Version
from imagepipeline.spec.train import TrainSettings
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.old_formats import is_of_format_1
from imagepipeline_data.progress import activity
from imagepipeline_data.splits.ledger import ledger_journal
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage import layout as data
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Document, encode_table, read_json, read_table
from imagepipeline_data.storage.leases import hold
from imagepipeline_data.storage.outputs import SUMMARY, Output
from imagepipeline_data.storage.private import can_be_encrypted, protected, read_private

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


class Upgraded(Document):
    """Its presence says that nothing is left to do."""

    has_format_1_pictures: bool


def upgrade(store: Store, *, again: bool = False) -> Upgraded:
    """Protects readable secrets and copies the journals, once. Later calls read one small file.

    Every step can be repeated, so the next call finishes what a killed one began.
    """
    marker = data.UPGRADED.at(store)
    if not again and (done := store.read_or_set_aside(marker, Upgraded.read)):
        return done
    is_new = not any(kind.at(store).exists() for kind in (layout.RUNS, layout.VERSIONS, data.PICTURES))
    # The lease keeps out other upgrades, and a collection that would move a folder while it is rewritten.
    with nullcontext() if is_new else hold(store, layout.GC_LEASE), activity("upgrading the store"):
        is_complete = _protect_secrets(store)
        _copy_journals(store)
        segments = (file.name for file, _ in data.PICTURES.find(store))
        done = Upgraded(has_format_1_pictures=any(map(is_of_format_1, segments)))
        if is_complete:
            store.replace(marker, done.encode())
    return done


def forget_misread_pictures(store: Store, records: pa.Table, recipes: Sequence[Recipe]) -> None:
    """Makes the caches miss those of the records that format 1 cached wrongly.

    Only a run can tell, since it takes the source's files. Each file is examined once.
    """
    from imagepipeline_data.misread import survey

    if not len(findings := survey(store, records, recipes)):
        return
    if len(wrong := findings.filter(findings["misread"])["sha1"]):
        # The survey covers segments of format 1. Later releases may have made more from the same pixels.
        kinds = (layout.FEATURES, layout.PREDICTION_SEGMENTS)
        for folder in {file.parent for kind in kinds for file, _ in kind.find(store)}:
            for segment in set(Cache(store, folder).index((), wrong)["segment"].to_pylist()):
                if not is_of_format_1(segment):
                    (folder / segment).remove()
    store.write_once(data.SURVEYS.at(store, uuid.uuid4().hex), encode_table(findings))


def format_1_training_key(
    train: TrainSettings, dataset: str, export: str, setup: Sequence[object], fresh: str | None, fold: object
) -> str:
    """It also hashed the whole dataset, the settings at their defaults, and `tensorboard`."""
    settings = keyed.listed(train, keyed.TRAIN) | {"tensorboard": train.tensorboard}
    return key_of(1, dataset, export, settings, *setup, fresh, fold)


def format_1_keys_of(
    version: Version, train: TrainSettings, export: str, setup: Sequence[object]
) -> set[str]:
    """Returns the keys that these settings may have had in the version's run, on its dataset."""
    variants = (train.model_copy(update={"tensorboard": is_on}) for is_on in (True, False))
    return {
        format_1_training_key(each, version.facts.dataset.key, export, setup, fresh, None)
        for each in variants
        for fresh in (None, version.folder.name)
    }


def _protect_secrets(store: Store) -> bool:
    """Returns False if some belong to another user, whose own next write protects them."""
    steps = [
        *(
            (_protect_job, folder)
            for kind in (layout.RUNS, layout.VERSIONS)
            for folder, _ in kind.find(store)
        ),
        *((_protect_events, file) for file in _event_files(store)),
        *((_encrypt, file) for file in stray_secrets(store)),
    ]
    is_complete = True
    for protect, place in steps:
        try:
            protect(store, place)
        except PermissionError:
            is_complete = False
        except UserError as error:  # Whatever needs this folder reports it, and so does `verify`.
            log.debug("%s was not upgraded: %s", place, error)
    return is_complete


def _protect_job(store: Store, folder: Location) -> None:
    """Format 1 stored all of a job's secrets in its summary, and format 2 at first its `params`.

    Secrets that only a mode protects are encrypted once there is a key, as they must be on S3.
    """
    output = Output.open(folder)
    job = output.summary.get("job", {})
    is_run = layout.RUNS.holding(store, folder) is not None
    file = folder / SECRETS if is_run else layout.SECRETS.at(store, folder.parent.parent.name, folder.name)
    exposed = take_secrets(job, thaw(job, folder / SUMMARY)[0])
    if not (exposed or can_be_encrypted(file) or (is_run and _was_cut_short(output))):
        return
    if not (folder / PRUNED).exists():
        has_some = output.has(SECRETS) if is_run else output.summary.get("has_secrets")
        values = dict(Secrets.parse(read_private(file), file).values if has_some else ()) | dict(exposed)
        store.replace(file, Secrets.of(values.items()).protected_for(store), private=True)
    summary = output.summary | ({} if is_run else {"has_secrets": True})
    store.replace(folder / SUMMARY, output.amended(summary, [SECRETS] if is_run else []))


def _was_cut_short(run: Output) -> bool:
    """Whether an upgrade was killed after it rewrote the run's secrets, and before it amended the summary."""
    listed, entry = (run.files or {}).get(SECRETS), (run.folder / SECRETS).stat()
    return bool(listed and entry and entry.size > listed.size)


def stray_secrets(store: Store) -> Iterator[Location]:
    """Yields the unencrypted secrets and keys among scratch files, and in what was set aside."""
    for kind in (*layout.SCRATCH, layout.TRASH, data.DAMAGED):
        for thing, entry in kind.find(store):
            for path, each in thing.walk() if entry.is_folder else [("", entry)]:
                if each.size < 1 << 20 and (not path or path.endswith(".json")):
                    with suppress(UserError, OSError):
                        content = read_json(file := thing / path if path else thing)
                        if content.keys() in ({"values", "salt"}, {"certificate", "key"}):
                            yield file


def events_with_params(store: Store) -> Iterator[Location]:
    """Yields TensorBoard's files from format 1, which only a mode can protect."""
    return (file for file in _event_files(store) if b"params." in file.read_bytes())


def _encrypt(store: Store, file: Location) -> None:
    if can_be_encrypted(file):
        store.replace(file, protected(read_json(file), store.root), private=True)


def _event_files(store: Store) -> Iterator[Location]:
    for kind in (layout.TRAININGS, layout.CHECKPOINTS):
        for folder, entry in kind.find(store):
            board = folder / "tensorboard"
            paths = (path for path, _ in board.walk()) if entry.is_folder else ()
            yield from (board / path for path in paths if "tfevents" in path)


def _protect_events(store: Store, file: Location) -> None:
    """TensorBoard was given `params`. The file keeps its bytes, since a training's summary has their sum."""
    try:
        events = file.read_bytes()
    except PermissionError:  # It is private already.
        return
    if b"params." in events:
        store.replace(file, events, private=True)


def _copy_journals(store: Store) -> None:
    """Format 1 kept no copies of history and ledger entries. A damaged entry gets none."""
    journals = [
        *((Registry(store, name).journal, read_entry) for name in model_names(store)),
        *((ledger_journal(store, folder.name), read_table) for folder, _ in data.LEDGERS.find(store)),
    ]
    for journal, read in journals:
        for number in set(journal.numbers()) - set(journal.copies.numbers()):
            with suppress(Damaged, PermissionError):
                read(journal.entry(number))
                journal.copies.append(journal.entry(number).read_bytes(), after=number - 1)
