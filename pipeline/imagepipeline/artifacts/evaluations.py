"""An evaluation of a candidate, its comparisons with versions, and the verdict's folder."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from imagepipeline.artifacts import keyed, layout
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.metrics import METRICS, Headlines, Metrics
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document, Json

FINDINGS = "findings.json"
PREDICTIONS = "predictions.csv"
SUSPECTS = "suspects.csv"
HELD_BACK_SHEET = "held_back.csv"
REPORT = "report.html"
LINKED_FROM_REPORT = (PREDICTIONS, SUSPECTS, HELD_BACK_SHEET)
"""These go wherever the report goes. The last exists only if pictures were held back."""
VERDICT = "verdict.json"
WAITING = "waiting.parquet"
"""What `review` shows. It lies beside the report, which outlives its run."""

EVALUATION_VERSION = 5
"""Raise this when the same predictions would give other scores or findings."""


class EvaluationSummary(Document):
    metrics: Headlines


class VerdictSummary(Document):
    run: str


def evaluation_folder(
    run: Run, classifier: Classifier, folds: Sequence[Location], extra: pa.Table
) -> Location:
    """`extra` has the pictures of the extra test sets."""
    detector, unknown = run.job.promote.detector, run.job.promote.unknown
    key = key_of(
        EVALUATION_VERSION,
        classifier.identity,
        run.output("preprocess").name,
        [fold.name for fold in folds],
        sorted(run.job.test_sets),
        key_of_rows(row for batch in extra.to_batches(4096) for row in batch.to_pylist()),
        detector and keyed.listed(detector, keyed.DETECTOR),
        *({"key": row["key"], "label": row["label"]} for row in run.corrected()),
        *run.reviewed().select(["key", "label", "was"]).to_pylist(),
        unknown,
        *(keyed.listed(each, keyed.DETECTOR) for each in run.job.promote.detectors),
    )
    return run.pin(layout.EVALUATIONS.at(run.store, key))


def comparison_folder(run: Run, evaluation: Location, version: Version, names: Mapping[str, str]) -> Location:
    """`names` has the candidate's name for each of the version's classes."""
    key = key_of(version.folder.name, version.classifier.identity, names, sorted(run.job.promote.test_sets))
    return run.pin(layout.EVALUATIONS.at(run.store, f"{evaluation.name}-against-{key}"))


def verdict_folder(run: Run, basis: str, verdict: Json) -> Location:
    return run.pin(layout.VERDICTS.at(run.store, key_of(run.job.name, basis, verdict)))


def metrics_of(run: Run) -> Metrics:
    return Metrics.read(run.output("evaluate") / METRICS)
