"""Batch scoring: one version over a whole source, with one row for each picture."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.jobs import texts_in
from imagepipeline.artifacts.runs import StageResult
from imagepipeline.inference.output import (
    FEATURES,
    check_writable,
    drafted_rows,
    is_csv,
    real_place,
    schema_for,
)
from imagepipeline.inference.receipts import check_replaceable, replace_with
from imagepipeline.inference.releases import Release
from imagepipeline.inference.survey import Pool, Survey
from imagepipeline.runtime.predictions import ensure_predicted, read_predictions
from imagepipeline.spec import Job
from imagepipeline.stages.ingest import ingest
from imagepipeline.tasks.predictions import read_ranked
from imagepipeline_data.errors import UserError
from imagepipeline_data.selection import check_rejects
from imagepipeline_data.storage import Location, Store


def score_source(
    release: Release,
    job: Job,
    store: Store,
    out: Location,
    pool: Pool | None = None,
    *,
    with_features: bool = False,
) -> dict[str, Any]:
    """Returns what `score --json` prints. The job gives only the source, and where to run."""
    check_writable(out, store)
    if with_features and is_csv(out):
        raise UserError(f"--with-features needs a Parquet file, and --out {out} is CSV. End it in .parquet.")
    _refuse_to_replace(out, texts_in(job.model_dump(mode="json")), "the job")
    _refuse_to_replace(out, texts_in(release.job), f"the job that trains {release.name}")
    check_replaceable(out, store)
    return retry_after_repair(store, lambda: _score(release, job, store, out, pool, with_features))


def _score(
    release: Release, job: Job, store: Store, out: Location, pool: Pool | None, with_features: bool
) -> dict[str, Any]:
    run, ingested = ingest(job.model_copy(update={"image": release.classifier.recipe}), store, labelled=False)
    classifier = release.in_store_of(run)
    files = run.pictures(["uri"])["uri"]
    tables = files.filter(pc.match_substring_regex(files, r"\.(parquet|csv)$", ignore_case=True))
    _refuse_to_replace(out, tables.unique().to_pylist(), "the source")
    records = run.pictures(["key", "sha1", "error"])
    work = ingested.work + ensure_predicted(
        run, "score", [(classifier, records)], with_features=with_features
    )
    counts, survey = {"scored": 0, "rejected": 0}, Survey(release)
    rejects: list[pa.RecordBatch] = []

    def rows() -> Iterator[pa.RecordBatch]:
        for predictions in read_predictions(store, classifier, records["sha1"]):
            batch = _rows_of(records.slice(sum(counts.values()), len(predictions)), predictions, release)
            counts["scored"] += batch["error"].null_count
            counts["rejected"] += len(batch) - batch["error"].null_count
            rejects.append(batch.select(["key", "error"]).drop_null().rename_columns(["key", "reason"]))
            survey.add(batch.append_column("sha1", predictions["sha1"]))
            yield batch

    batches = _with_features(rows(), store, classifier, records["sha1"]) if with_features else rows()
    with drafted_rows(out, schema_for(release.decision, with_features=with_features), batches) as draft:
        rejected = pa.Table.from_batches(rejects)
        check_rejects(rejected, len(records), job.preprocess.max_rejected)
        replace_with(draft, out, store)
    summary = {**counts, "name": release.name, "version": release.number, "out": out.uri}
    summary |= {**survey.summary(), "page": survey.write_page(run, pool, out, rejected).uri}
    run.record("score", StageResult(run.folder, summary, work))
    return {"run": run.folder.uri, **summary, "work": asdict(work)}


def _with_features(
    batches: Iterable[pa.RecordBatch], store: Store, classifier: Classifier, sha1s: pa.ChunkedArray
) -> Iterator[pa.RecordBatch]:
    """A picture whose prediction outlived its features and its file has none, like one with an error."""
    cache, start = feature_cache(store, classifier.features_key), 0
    places = cache.find(sha1s)
    for batch in batches:
        own, start = places.slice(start, len(batch)), start + len(batch)
        has = np.asarray(own["sha1"].is_valid()) & np.asarray(batch["error"].is_null())
        values = np.frombuffer(b"".join(cache.read(own.filter(has))), np.float32)
        offsets = np.append(0, has.cumsum() * (len(values) // max(has.sum(), 1))).astype(np.int32)
        yield batch.append_column(FEATURES, pa.ListArray.from_arrays(offsets, values, mask=pa.array(~has)))


def _refuse_to_replace(out: Location, texts: Iterable[str], whose: str) -> None:
    """Refuses a file that one of these texts names, as a path or as a pattern."""
    target = real_place(out)
    for text in texts:
        if text.startswith(("/", "hdfs://", "s3://")) and "\0" not in text:
            named = real_place(Location.parse(text))
            matches = out.exists() and named.origin == target.origin and fnmatchcase(target.path, named.path)
            if named == target or matches:
                raise UserError(f"--out {out} is part of {whose}, and would be replaced. Name another file.")


def _rows_of(records: pa.Table, predictions: pa.RecordBatch, release: Release) -> pa.RecordBatch:
    schema, is_scored = schema_for(release.decision), np.asarray(predictions["scores"].is_valid())
    told = release.decision.to_columns(*read_ranked(predictions.filter(is_scored)))
    places = pa.array(is_scored.cumsum() - 1, mask=~is_scored)
    # A picture that the source could not give has a better reason than that it is missing from the cache.
    reason = pc.coalesce(records["error"].combine_chunks(), predictions["error"])
    columns = {
        "key": records["key"].combine_chunks(),
        "version": pa.repeat(pa.scalar(release.number, pa.int32()), len(records)),
        "error": pc.if_else(is_scored, None, reason),
        "novelty": predictions["novelty"],
        **{name: pa.array(values, schema.field(name).type).take(places) for name, values in told.items()},
    }
    return pa.record_batch(columns, schema=schema)
