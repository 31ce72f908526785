"""Batch scoring: one version over a whole source, with one row for each picture."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.registry.version import Version
from imagepipeline.runs import Outcome
from imagepipeline.scoring.output import SCHEMA, check_writable, write_rows
from imagepipeline.scoring.predictions import ensure_predicted, read_predictions
from imagepipeline.spec import Job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store


def score_source(version: Version, job: Job, store: Store, out: Location) -> dict[str, Any]:
    """Returns what `score --json` prints. The job gives only the source, and where to run."""
    check_writable(out)
    _refuse_to_replace(out, _mentions(job.source.model_dump(mode="json"), out.uri))
    classifier = version.classifier
    run, ingested = ingest(job.model_copy(update={"image": classifier.recipe}), store, labelled=False)
    _refuse_to_replace(out, pc.any(pc.equal(run.pictures(["uri"])["uri"], out.uri)).as_py())
    records = run.pictures(["key", "sha1", "error"])
    work = ingested.work + ensure_predicted(run, "score", [(classifier, records)])
    counts = {"scored": 0, "rejected": 0}

    def rows() -> Iterator[pa.RecordBatch]:
        for predictions in read_predictions(store, classifier, records["sha1"]):
            batch = _rows_of(records.slice(sum(counts.values()), len(predictions)), predictions, version)
            counts["scored"] += batch["error"].null_count
            counts["rejected"] += len(batch) - batch["error"].null_count
            yield batch

    write_rows(out, rows())
    summary = {**counts, "name": version.name, "version": version.number, "out": out.uri}
    run.record("score", Outcome(run.folder, summary, work))
    return {"run": run.folder.uri, **summary, "work": asdict(work)}


def _mentions(settings: Any, uri: str) -> bool:
    if isinstance(settings, dict | list):
        values = settings.values() if isinstance(settings, dict) else settings
        return any(_mentions(value, uri) for value in values)
    return settings == uri


def _refuse_to_replace(out: Location, is_source: bool) -> None:
    if is_source:
        raise UserError(f"--out {out} is part of the source, and would be replaced. Name another file.")


def _rows_of(records: pa.Table, predictions: pa.RecordBatch, version: Version) -> pa.RecordBatch:
    best, score = (pc.list_element(predictions[column], 0) for column in ("classes", "scores"))
    label = pa.array(version.classifier.classes, pa.string()).take(best)
    if threshold := version.threshold:
        pairs = zip(label.to_pylist(), score.to_pylist(), strict=True)
        label = pa.array([name and threshold.label_for(name, value) for name, value in pairs], pa.string())
    # A picture that the source could not give has a better reason than that it is missing from the cache.
    reason = pc.coalesce(records["error"].combine_chunks(), predictions["error"])
    error = pc.if_else(score.is_null(), reason, None)
    number = pa.repeat(pa.scalar(version.number, pa.int32()), len(records))
    return pa.record_batch([records["key"].combine_chunks(), label, score, number, error], schema=SCHEMA)
