"""The report: one HTML file with no script, which fetches nothing."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import OUT_OF_FOLD, Classifier
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.evaluations import FINDINGS
from imagepipeline.artifacts.metrics import ClassChange, Comparison, Scores
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.trainings import TrainingSummary, epochs_of
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.changes import exceeds_max_changed, limit_on_changes
from imagepipeline.gate.judgement import Evidence, Judgement
from imagepipeline.gate.screening import UNFAMILIAR
from imagepipeline.report.advice import backbone_to_try
from imagepipeline.report.charts import UNIT, Axis, Chart, label_curve, learning_curve
from imagepipeline.report.explanations import FIT_TO_PASS_ON, diff_with, explained_mistakes
from imagepipeline.report.findings import illustrate
from imagepipeline.report.markup import short_names
from imagepipeline.report.rendering import templates
from imagepipeline.tasks import task_of
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage.documents import Json, read_json
from imagepipeline_data.storage.outputs import Output

_MOST_CELLS = 8000
_CONFUSED_PAIRS = 12


def render(run: Run, judgement: Judgement, evidence: Evidence, current: Version | None) -> str:
    dataset, evaluation = Dataset.open(run.output("preprocess")), run.output("evaluate")
    metrics, findings = evidence.metrics, read_json(evaluation / FINDINGS)
    illustrate(findings, picture_cache(run.store, run.job.image))
    cut = (
        metrics.threshold if metrics.threshold and metrics.threshold.applies_among(dataset.classes) else None
    )
    epochs, classifier = epochs_of(run.output("train")), Classifier.open(run.output("train"))
    training = Output.open(run.output("train")).summary_as(TrainingSummary).training
    kept = training.kept_epoch if training else None
    add_links(
        run, [each for kind in ("mistakes", "suspects", "held_back", "samples") for each in findings[kind]]
    )
    settings = run.job.model_dump(mode="json", include=FIT_TO_PASS_ON, exclude_none=True)
    settings["promote"].pop("mlflow", None)
    task = task_of(run.job.task)
    environment = templates(shown=task.labelling.shown)
    return environment.get_template("report.html").render(
        run=run,
        score_name=task.score_name,
        least_score=metrics.decision(dataset.classes).least_score,
        detectors=list(zip(metrics.targets, run.job.promote.targets, strict=False)),
        judgement=judgement,
        differences=_differences(evidence.comparisons, run.job.promote.margin),
        repaired=evidence.repaired,
        max_changed=(max_changed := limit_on_changes(run.job.promote, evidence.waived_by)),
        changes=_changes(evidence.changes, max_changed),
        previous=current and current.number,
        diff=current and diff_with(run, current, evidence.comparisons.get(current.number)),
        explained=explained_mistakes(run, findings["mistakes"]),
        cut=cut,
        unfamiliar=UNFAMILIAR,
        metrics=metrics,
        test=metrics.test,
        findings=findings,
        dataset=dataset,
        classifier=classifier,
        classes=_classes(dataset, metrics.test, findings),
        curves={metric: learning_curve(epochs, metric, kept) for metric in ("loss", "accuracy")},
        kept_epoch=kept,
        is_out_of_fold=classifier.files.has(OUT_OF_FOLD),
        confusion=_confusion(
            [*Decision(tuple(dataset.classes), cut, metrics.unknown).output_labels], metrics.test
        ),
        label_curve=label_curve(findings["advice"]["curve"]),
        next_rung=backbone_to_try(run.job),
        phase_ends=[at for at in range(1, len(epochs)) if epochs[at]["phase"] != epochs[at - 1]["phase"]],
        square=Chart(UNIT, UNIT, {}),
        settings=json.dumps(settings, indent=2, ensure_ascii=False),
    )


def add_links(run: Run, pictures: list[Json]) -> None:
    records = run.pictures(["sha1", "reader", "uri"])
    wanted = pc.is_in(records["sha1"], pa.array([picture["sha1"] for picture in pictures], pa.string()))
    files = {row["sha1"]: row for row in records.filter(wanted).to_pylist() if _is_local_file(row)}
    for picture in pictures:
        picture["link"] = link_to(picture | files.get(picture["sha1"], {}))


def link_to(record: Json) -> str | None:
    """Returns a picture's web page, URL or local file. A `page` is user data, and may be a script."""
    urls = (url for url in (record["page"] or "", record["key"]) if url.startswith(("https://", "http://")))
    return next(urls, Path(record["uri"]).as_uri() if _is_local_file(record) else None)


def _is_local_file(record: Json) -> bool:
    return bool(record.get("reader") == "file" and (record["uri"] or "").startswith("/"))


def _differences(comparisons: Mapping[int, Comparison], margin: float) -> dict[str, Any] | None:
    rows = {number: each for number, each in comparisons.items() if each.gain}
    ends = [end for each in rows.values() if (gap := each.gain) for end in (gap.low, gap.high)]
    return {"rows": rows, "axis": Axis.around([*ends, -margin - 0.005, 0.01])} if rows else None


def _classes(dataset: Dataset, test: Scores, findings: Json) -> list[Json]:
    """The weakest first, and those without test pictures last."""
    rows: dict[str, Json] = {
        label: {"label": label, "counts": counts, "scores": test.classes.get(label), "samples": []}
        for label, counts in dataset.summary.counts.items()
    }
    for sample in findings["samples"]:
        rows[sample["label"]]["samples"].append(sample)
    return sorted(rows.values(), key=lambda row: row["scores"].f1.value if row["scores"] else 2)


def _changes(changes: Sequence[ClassChange], max_changed: float) -> list[Json]:
    """The classes that have changed most come first."""
    ordered = sorted(changes, key=lambda each: (-each.changed / max(each.known, 1), -each.added))
    return [dict(each) | {"exceeds_max_changed": exceeds_max_changed(each, max_changed)} for each in ordered]


def _confusion(columns: list[str], test: Scores) -> Json:
    position = {label: at for at, label in enumerate(columns)}
    cells = [
        {
            **cell.as_json(),
            "row": position[cell.label],
            "column": position[cell.predicted],
            "share": cell.pictures / test.classes[cell.label].pictures,
        }
        for cell in test.confusion
        if cell.predicted in position  # Rounding can leave a picture just below a cut that never applies.
    ]
    cells.sort(key=lambda cell: (-cell["pictures"], -cell["share"]))
    return {
        "columns": columns,
        "short": short_names(columns),
        "cells": {(cell["row"], cell["column"]): cell for cell in cells[:_MOST_CELLS]},
        "pairs": [cell for cell in cells if cell["row"] != cell["column"]][:_CONFUSED_PAIRS],
    }
