"""Batch scoring: one version over a whole source, with one row for each picture."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.jobs import texts_in
from imagepipeline.artifacts.pins import downloads_pinned
from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.inference.output import (
    check_writable,
    drafted_rows,
    is_csv,
    real_place,
    schema_for,
)
from imagepipeline.inference.partitions import Scored, score_partitions
from imagepipeline.inference.receipts import check_replaceable, replace_with
from imagepipeline.inference.releases import Release
from imagepipeline.inference.survey import Pool, Survey
from imagepipeline.runtime.answers import OF_A_RECORD, read_answers
from imagepipeline.runtime.listing_worker import list_in_workers
from imagepipeline.runtime.predictions import ensure_predicted
from imagepipeline.spec import Job
from imagepipeline.stages.ingest import ingest, placed, request_of, start_unlisted
from imagepipeline.tasks.predictions import read_ranked
from imagepipeline_data.errors import UserError
from imagepipeline_data.rejects import Rejects
from imagepipeline_data.sources.catalogue import no_pictures
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.pieces import Listed, Wanted
from imagepipeline_data.sources.streaming import LargeSource
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json

_PARTITIONS_FOR_A_PROCESS = 2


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
    job = job.model_copy(update={"image": release.classifier.recipe})
    question = release, job, store, out, with_features
    run, scored = _in_partitions(*question) or _whole(*question)
    survey, rejects = Survey(release), Rejects()

    def rows() -> Iterator[pa.RecordBatch]:
        for answers in scored.answers:
            batch = _rows_of(answers, release, with_features)
            rejects.add(batch.select(["key", "error"]).drop_null().rename_columns(["key", "reason"]))
            survey.add(batch, answers)
            yield batch

    with drafted_rows(out, schema_for(release.decision, with_features=with_features), rows()) as draft:
        if not (total := survey.scored + rejects.pictures):
            raise no_pictures(job.source, "pictures")
        rejects.check(total, job.preprocess.max_rejected)
        replace_with(draft, out, store)
    summary: Json = {"scored": survey.scored, "rejected": rejects.pictures}
    summary |= {"name": release.name, "version": release.number, "out": out.uri}
    summary |= {**survey.summary(), "page": survey.write_page(run, pool, out, rejects).uri}
    summary["partitions"] = (
        {"total": scored.partitions, "reused": scored.reused} if scored.partitions else None
    )
    run.record("score", StageResult(run.folder, summary, scored.work))
    return {"run": run.folder.uri, **summary, "work": asdict(scored.work)}


def _in_partitions(
    release: Release, job: Job, store: Store, out: Location, with_features: bool
) -> tuple[Run, Scored] | None:
    """Returns None for a source whose few partitions would leave processes idle."""
    job = placed(job, store)
    run = cache(lambda: start_unlisted(job, store))

    def checked(partition: Partition) -> Partition:
        _refuse_to_replace_a_table(out, partition.table["uri"])
        run().pin_downloads(partition.table)
        return partition

    def spread(pieces: Iterable[Partition], wanted: Wanted) -> Listed:
        return list_in_workers(run(), pieces, wanted)

    processes = 1 + job.cluster.instances("worker")
    is_spread = processes > 1 and job.cluster.launcher != "manual"  # Nobody should have to start them twice.
    request, fewest = request_of(job, store, labelled=False), _PARTITIONS_FOR_A_PROCESS * processes
    source = LargeSource(job.source, request, fewest, spread if is_spread else None)
    with downloads_pinned(store):
        if not (partitions := source.partitions()):
            return None
        scored = score_partitions(run(), release.in_store_of(run()), map(checked, partitions), with_features)
    return run(), scored._replace(work=replace(scored.work, downloaded=source.downloaded))


def _whole(
    release: Release, job: Job, store: Store, out: Location, with_features: bool
) -> tuple[Run, Scored]:
    run, ingested = ingest(job, store, labelled=False)
    classifier, records = release.in_store_of(run), run.pictures([*OF_A_RECORD, "sha1", "error"])
    _refuse_to_replace_a_table(out, records["uri"])
    work = ensure_predicted(run, "score", [(classifier, records)], with_features=with_features)
    return run, Scored(read_answers(store, classifier, records, with_features), ingested.work + work)


def _refuse_to_replace_a_table(out: Location, uris: pa.ChunkedArray) -> None:
    tables = uris.filter(pc.match_substring_regex(uris, r"\.(parquet|csv)$", ignore_case=True))
    _refuse_to_replace(out, tables.unique().to_pylist(), "the source")


def _refuse_to_replace(out: Location, texts: Iterable[str], whose: str) -> None:
    """Refuses a file that one of these texts names, as a path or as a pattern."""
    target = real_place(out)
    for text in texts:
        if text.startswith(("/", "hdfs://", "s3://")) and "\0" not in text:
            named = real_place(Location.parse(text))
            matches = out.exists() and named.origin == target.origin and fnmatchcase(target.path, named.path)
            if named == target or matches:
                raise UserError(f"--out {out} is part of {whose}, and would be replaced. Name another file.")


def _rows_of(answers: pa.RecordBatch, release: Release, with_features: bool) -> pa.RecordBatch:
    schema = schema_for(release.decision, with_features=with_features)
    is_scored = np.asarray(answers["scores"].is_valid())
    told = release.decision.to_columns(*read_ranked(answers.filter(is_scored)))
    places = pa.array(is_scored.cumsum() - 1, mask=~is_scored)
    columns = {
        **dict(zip(answers.schema.names, answers.columns, strict=True)),
        "version": pa.repeat(pa.scalar(release.number, pa.int32()), len(answers)),
        **{name: pa.array(values, schema.field(name).type).take(places) for name, values in told.items()},
    }
    return pa.record_batch(columns, schema=schema)
