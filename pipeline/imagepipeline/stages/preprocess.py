"""Preprocess: decodes what is new, settles the splits and publishes the dataset."""

import logging
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.decoding import lazy_runner
from imagepipeline.registry.history import Registry
from imagepipeline.runs import Outcome, Run, Work
from imagepipeline_data.beam.decoding import decode_missing
from imagepipeline_data.beam.shards import write_shards
from imagepipeline_data.dataset import MANIFEST_SCHEMA, SPLITS
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.selection import Selection, select_pictures
from imagepipeline_data.splits.assign import LEAK, Assignment, assign_splits
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import FORMAT_VERSION, Json, write_table

log = logging.getLogger(__name__)


def run(run: Run) -> Outcome:
    job, cache = run.job, picture_cache(run.store, run.job.image)
    run.pin(cache.folder)
    with lazy_runner(run) as start_runner:
        # Each step reads the list anew, so that the paths leave memory before the splits need it.
        decoded = decode_missing(run.store, run.pictures(), job.image, start_runner)
        assignment, rejected = _split(
            run, select_pictures(run.pictures(), cache, decoded.unread, job.preprocess)
        )
        summary = _summary(run, assignment, rejected)

        def write(folder: Location) -> Json:
            index = pc.index_in(assignment.pictures["label"], value_set=pa.array(assignment.classes))
            pictures = assignment.pictures.append_column("class_index", index)
            manifest = write_shards(cache, pictures, folder, job.preprocess.shard_size, start_runner)
            write_table(
                folder / "manifest.parquet", manifest.select(MANIFEST_SCHEMA.names).cast(MANIFEST_SCHEMA)
            )
            write_table(folder / "rejected.parquet", rejected)
            write_table(folder / "conflicts.parquet", pa.table({"key": assignment.conflicts}))
            return summary

        contents = key_of_rows(_rows(assignment.pictures, rejected))
        key = key_of(contents, assignment.classes, job.image.key, job.preprocess.shard_size, FORMAT_VERSION)
        output = run.pin(run.store / f"datasets/{key}")
        run.store.build(output, write)

    for note in summary["notes"]:
        log.warning("%s", note)
    if len(rejected):
        log.warning(
            "%d pictures were left out. %s gives the reasons.", len(rejected), output / "rejected.parquet"
        )
    dataset = {"uri": output.uri, **{field: summary[field] for field in ("images", "rejected", "classes")}}
    return Outcome(output, {"dataset": dataset}, Work(decoded=decoded.count))


def _split(run: Run, selection: Selection) -> tuple[Assignment, pa.Table]:
    """Also gives all the rejects."""
    job, current = run.job, Registry(run.store, run.job.name).current()
    first_classes = (*(current.classifier.classes if current else ()), *job.source.classes)
    assignment = assign_splits(run.store, job.name, selection.kept, first_classes)
    if (detector := job.promote.detector) and detector.label not in assignment.classes:
        raise UserError(
            f'promote.detector.class: "{detector.label}" is too small to train on. Add pictures of it.'
        )
    too_small = pc.is_in(selection.kept["label"], value_set=pa.array(assignment.too_small, pa.string()))
    return assignment, selection.without_those(
        too_small, "its class is too small to fill three splits"
    ).rejected


def _rows(pictures: pa.Table, rejected: pa.Table) -> Iterator[Any]:
    """All that the dataset will say about each picture. Its fingerprint follows from its `sha1`."""
    told = [name for name in MANIFEST_SCHEMA.names if name in pictures.column_names]
    for table in (pictures.select(told).drop_columns(["fingerprint", "offset", "length"]), rejected):
        table = table.sort_by("key")
        for start in range(0, len(table), 4096):
            yield table.slice(start, 4096).to_pydict()


def _summary(run: Run, assignment: Assignment, rejected: pa.Table) -> Json:
    pictures = assignment.pictures
    counts = {label: dict.fromkeys(SPLITS, 0) for label in assignment.classes}
    for row in pictures.group_by(["label", "split"]).aggregate([([], "count_all")]).to_pylist():
        counts[row["label"]][row["split"]] = row["count_all"]
    leaks = pc.sum(pc.equal(pictures["unscored"], LEAK), min_count=0).as_py()
    notes = [
        f'"{label}" is too small to fill three splits, and is left out.' for label in assignment.too_small
    ]
    if leaks:
        notes.append(f"{leaks} validation and test pictures are not scored, because {LEAK}.")
    if len(assignment.conflicts):
        notes.append(
            f"{len(assignment.conflicts)} pictures have a copy with another label, and are never scored."
        )
    return {
        "images": len(pictures),
        "rejected": len(rejected),
        "classes": list(assignment.classes),
        "recipe": run.job.image.model_dump(mode="json"),
        "counts": counts,
        "leaks": leaks,
        "notes": notes,
    }
