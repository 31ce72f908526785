"""Preprocess: decodes and screens what is new, settles the splits and publishes the dataset."""

import difflib
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.datasets import dataset_folder
from imagepipeline.artifacts.registry import Registry, usable_references
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.arrivals import held_back_in
from imagepipeline.gate.renames import names_in
from imagepipeline.runtime.decoding import lazy_runner, runs_here
from imagepipeline_data.beam.decoding import decode_missing
from imagepipeline_data.beam.shards import Encoder, write_shards
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.dataset import (
    CONFLICTS,
    HELD_BACK,
    MANIFEST,
    MANIFEST_SCHEMA,
    REJECTED,
    SPLITS,
    DatasetSummary,
)
from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.old_formats import misread
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.selection import Selection, select_pictures
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.sources.labels import classes_of
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS, SCHEMA
from imagepipeline_data.splits.assign import LEAK, REPEAT, Assignment, assign_splits
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.splits.ledger import Ledger, ledger_journal
from imagepipeline_data.splits.scenes import are_related_to, search_for_relatives
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Missing
from imagepipeline_data.storage.documents import write_blocks, write_table

_FEW_REPEATS = 0.05
_DRAFTED_HERE = 256 << 20
"""A dataset of up to so many bytes may wait on this host's disk, which on S3 saves requests."""
_TO_DECODE = ["key", "sha1", "error", *ADDRESS_COLUMNS]
_TO_SPLIT = [name for name in SCHEMA.names if name not in ADDRESS_COLUMNS]

log = logging.getLogger(__name__)


def run(run: Run) -> StageResult:
    job, cache = run.job, picture_cache(run.store, run.job.image)
    run.pin(cache.folder)
    held_back, work = held_back_in(run)  # First, since on a cluster it needs the room that Beam will take.
    versions = usable_references(job, run.store)
    trained_on = partial(versions[-1].manifest, ["sha1", "label"]) if versions else None
    with lazy_runner(run) as start_runner:
        # Each step reads the list anew, so that the paths leave memory before the splits need it.
        decoded = decode_missing(run.store, run.pictures(_TO_DECODE), job.image, start_runner)
        selection = select_pictures(
            run.pictures(_TO_SPLIT), cache, decoded.unread, job.preprocess, labelling_of(job.task), trained_on
        )
        held_back = held_back.filter(pc.is_in(held_back["key"], selection.kept["key"]))
        _require_ledger(run, has_versions=bool(versions))
        if job.preprocess.find_relatives:
            selection = _search(run, selection)
        if len(held_back):
            selection = replace(
                selection,
                kept=selection.kept.filter(~pc.field("key").isin(held_back["key"].combine_chunks())),
            )
        assignment, rejected = _split(run, selection, held_back, versions)
        del selection
        summary = _summary(run, assignment, rejected, held_back)

        def write(folder: Location) -> DatasetSummary:
            classes, labelling = assignment.classes, labelling_of(job.task)
            index = pc.index_in(labelling.rarest(assignment.pictures["label"]), value_set=pa.array(classes))
            pictures = assignment.pictures.append_column("class_index", index.fill_null(len(classes)))
            encoder = Encoder(classes, labelling)
            pictures = pictures.append_column("fingerprint", Fingerprints.cached(cache, pictures).column())
            shards = write_shards(cache, pictures, encoder, folder, job.preprocess.shard_size, start_runner)
            blocks = (shard.select(MANIFEST_SCHEMA.names).cast(MANIFEST_SCHEMA) for shard in shards)
            write_blocks(folder / MANIFEST, MANIFEST_SCHEMA, blocks)
            write_table(folder / REJECTED, rejected)
            write_table(folder / CONFLICTS, pa.table({"key": assignment.conflicts}))
            if len(held_back):
                write_table(folder / HELD_BACK, held_back)
            return summary

        output = dataset_folder(run, assignment.pictures, (rejected, held_back), summary)
        is_small = pc.sum(assignment.pictures["length"]).as_py() <= _DRAFTED_HERE
        run.store.build(output, write, shared=not (is_small and runs_here(job)))

    for note in summary.notes:
        log.warning("%s", note)
    if len(rejected):
        log.warning(
            "%s left out. %s says why.", counted(len(rejected), "picture", "was/were"), output / REJECTED
        )
    dataset = {"uri": output.uri, **summary.model_dump(include={"images", "rejected", "classes"})}
    return StageResult(
        output, {"dataset": dataset, "held_back": len(held_back)}, work + Work(decoded=decoded.count)
    )


def _split(
    run: Run, selection: Selection, held_back: pa.Table, versions: Sequence[Version]
) -> tuple[Assignment, pa.Table]:
    """Returns the splits, and the rejects together with the pictures of classes that are too small."""
    job, labelling = run.job, labelling_of(run.job.task)
    labels = classes_of(selection.kept, "source", labelling)
    known = (
        names_in(job, labels, versions[-1]).values() if versions else ()
    )  # A renamed class keeps its number.
    first_classes = (*known, *(job.source.rename.get(label, label) for label in job.source.classes))
    fingerprints = Fingerprints.cached(picture_cache(run.store, job.image), selection.kept)
    assignment = assign_splits(
        run.store,
        job.name,
        selection.kept,
        first_classes,
        labelling,
        job.preprocess.find_relatives,
        are_all_picked=bool(job.source.reviewed),
        fingerprints=fingerprints,
    )
    while len(held_back) and not Ledger.read(run.store, job.name).note_held_back(held_back):
        pass
    for setting, label in job.promote.targeted:
        if label not in assignment.classes:
            raise UserError(f'{setting}: "{label}" is too small to train on. Add pictures of it.')
    for left_out, reason in (
        (assignment.untrained, "its class has no training picture"),
        (assignment.too_small, "its class is too small to fill three splits"),
    ):
        remaining = labelling.renamed(selection.kept["label"], dict.fromkeys(left_out))
        selection = selection.without_those(remaining.is_null(), reason)
    return assignment, selection.rejected


def _require_ledger(run: Run, has_versions: bool) -> None:
    """Splitting anew would test on what the versions trained on."""
    ledger, registry = ledger_journal(run.store, run.job.name), Registry(run.store, run.job.name)
    is_lost = has_versions and not ledger.length()
    if is_lost and not registry.history().may_override(run.job.promote.override):
        raise Missing.of(ledger.entry(1))


def _search(run: Run, selection: Selection) -> Selection:
    """Searches the new pictures for relatives, and rejects those of the extra test sets' pictures."""
    cache, own = picture_cache(run.store, run.job.image), selection.kept["sha1"]
    extra = run.pictures(["sha1", "test_set"]).drop_null()["sha1"]
    if len(extra):
        extra = extra.filter(cache.find(extra, ["fingerprint"])["fingerprint"].is_valid())
    everything = pa.chunked_array([*own.chunks, *extra.chunks], pa.string())
    search_for_relatives(cache, run.job.name, everything, run.job.preprocess.workers or usable_cores())
    if not len(extra):
        return selection
    is_exclusive = labelling_of(run.job.task).is_exclusive
    are_related = are_related_to(run.store, run.job.name, selection.kept, extra, is_exclusive)
    return selection.without_those(are_related, "a relative is in one of the extra test sets")


def _summary(run: Run, assignment: Assignment, rejected: pa.Table, held_back: pa.Table) -> DatasetSummary:
    pictures = assignment.pictures
    counts = {label: dict.fromkeys(SPLITS, 0) for label in assignment.classes}
    rows, labels = labelling_of(run.job.task).members(pictures["label"])
    members = pa.table({"label": labels, "split": pictures["split"].take(rows)})
    for row in members.group_by(["label", "split"]).aggregate([([], "count_all")]).to_pylist():
        counts[row["label"]][row["split"]] = row["count_all"]
    leaks = pc.sum(pc.equal(pictures["unscored"], LEAK), min_count=0).as_py()
    notes = [_why_left_out(label, assignment) for label in assignment.too_small]
    notes += _notes_on_groups(run, assignment, leaks)
    if len(assignment.conflicts):
        have = counted(len(assignment.conflicts), "picture", "has/have")
        notes.append(f"{have} a copy with another label. Such pictures are never scored.")
    return DatasetSummary(
        images=len(pictures),
        rejected=len(rejected),
        classes=list(assignment.classes),
        recipe=run.job.image,
        counts=counts,
        leaks=leaks,
        held_back=dict(Counter(held_back["label"].to_pylist()).most_common()),
        notes=notes,
        corrected=pc.sum(pc.is_in(pictures["sha1"], misread(run.store)), min_count=0).as_py(),
    )


def _notes_on_groups(run: Run, assignment: Assignment, leaks: int) -> Iterator[str]:
    tested = assignment.pictures["unscored"].filter(pc.equal(assignment.pictures["split"], "test"))
    reasons, of_all = Counter(tested.to_pylist()), f"of the {len(tested):,} test pictures"
    if leaks:
        given = run.pictures(["split", "test_set"]).filter(pc.field("test_set").is_null())["split"]
        ignoring = " and with source.splits: ignore" if given.null_count < len(given) else ""
        yield (
            f"{reasons[LEAK]:,} {of_all} and {leaks - reasons[LEAK]:,} in validation are not scored, "
            f"because {LEAK}. To split afresh, run the job under a new name{ignoring}."
        )
    if reasons[REPEAT] > _FEW_REPEATS * len(tested):
        yield f"Related pictures count once, so {reasons[None]:,} {of_all} are scored."
    if assignment.crowded:
        yield (
            f"{assignment.crowded:,} pictures, most of a class, look like views of one scene, and could not "
            "be kept in one split. If they are, the score says little about other scenes: add some."
        )


def _why_left_out(label: str, assignment: Assignment) -> str:
    if label in assignment.untested and label not in assignment.untrained:
        return (
            f'"{label}" is left out, since none of its pictures may go to test: they were picked, or have '
            "another split already. Add two or more that `pick` did not choose."
        )
    if label not in assignment.untrained:
        return f'"{label}" is too small to fill three splits, and is left out.'
    note = f'"{label}" is left out: the source has pictures of it for testing, but none for training.'
    for alike in difflib.get_close_matches(label, assignment.classes, n=1):
        note += f' If it is "{alike}", set source.rename: {json.dumps({label: alike}, ensure_ascii=False)}.'
    return note
