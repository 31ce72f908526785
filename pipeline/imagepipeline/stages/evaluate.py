"""Evaluate: scores the candidate, and the versions that it will be held against. It judges nothing."""

import statistics
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import feature_cache, stored_rows
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.decisions import Decision, Unknown
from imagepipeline.artifacts.evaluations import (
    FINDINGS,
    HELD_BACK_SHEET,
    PREDICTIONS,
    SUSPECTS,
    EvaluationSummary,
    evaluation_folder,
)
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.artifacts.metrics import (
    METRICS,
    CrossValidation,
    ExtraScores,
    FoldScores,
    Metrics,
    Shortcut,
    Spread,
)
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.artifacts.trainings import HELD_OUT_PREDICTIONS
from imagepipeline.gate import references
from imagepipeline.gate.detector import tune
from imagepipeline.gate.held_out import HeldOutPredictor, are_among, seen_by
from imagepipeline.gate.shortcuts import shortcuts_of
from imagepipeline.report import findings, suspects
from imagepipeline.report.advice import what_to_try
from imagepipeline.runtime.predictions import ensure_predicted
from imagepipeline.spreadsheets import write_csv
from imagepipeline.tasks import LearningTask, task_of
from imagepipeline.tasks.out_of_fold import OutOfFoldPredictions
from imagepipeline.tasks.predictions import LabelledPredictions, joined
from imagepipeline_data.dataset import Dataset, one_per_group
from imagepipeline_data.errors import UserError
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.labels import classes_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import read_table, write_json
from imagepipeline_data.storage.outputs import Output

_COLUMNS = ["key", "label", "split", "sha1", "page", "duplicate_group"]


@dataclass(frozen=True)
class _Candidate:
    run: Run
    classifier: Classifier
    dataset: Dataset
    folds: list[Location]

    @property
    def task(self) -> LearningTask:
        return task_of(self.classifier.task)


def run(run: Run) -> StageResult:
    folds = [run.output(f"fold-{index}") for index in range(run.job.train.folds or 0)]
    candidate = _Candidate(
        run, Classifier.open(run.output("train")), Dataset.open(run.output("preprocess")), folds
    )
    if run.job.promote.unknown and not candidate.classifier.has_novelty:
        raise UserError(
            "promote.unknown needs a model that gives a novelty, and this one was trained by a release that "
            "gave none. Run the job with train.fresh_start set to true."
        )
    extra = run.pictures(["test_set", "key", "label", "sha1"]).filter(pc.field("test_set").is_valid())
    output = evaluation_folder(run, candidate.classifier, folds, extra)
    work = Work() if run.store.finished(output) else _evaluate(candidate, extra, output)
    return StageResult(output, Output.open(output).summary_as(EvaluationSummary).as_json(), work)


def _evaluate(candidate: _Candidate, extra: pa.Table, output: Location) -> Work:
    """Asks for all predictions at once, since each asking can be an application on the cluster."""
    run, classifier, dataset = candidate.run, candidate.classifier, candidate.dataset
    registry = Registry(run.store, run.job.name)
    others = references.uncompared(output, references.references_of(run, registry, registry.history())[0])
    compared = [each for one in others for each in one.requests()]  # First, while little else is in memory.
    predictor, validation = HeldOutPredictor.of(run), dataset.split("validation", _COLUMNS)
    if len(predictor.out_of_fold):
        validation = dataset.manifest(_COLUMNS, predictor.is_out_of_fold(dataset.manifest(["sha1"])))
    readable = extra.filter(pc.field("sha1").is_valid())
    own = {
        "test": dataset.split("test", [*_COLUMNS, "fingerprint", "category_path", "depth"]),
        "validation": one_per_group(validation),
        "extra": readable.filter(candidate.task.labelling.is_scorable(readable["label"], classifier.classes)),
    }
    work = ensure_predicted(run, "evaluate", [*map(predictor.request, own.values()), *compared])
    rows = {name: joined(pictures, predictor.read(pictures)) for name, pictures in own.items()}
    run.store.build(output, lambda draft: _write(draft, candidate, rows, extra))
    for reference in others:
        references.store_comparison(output, reference)
    return work


def _write(
    draft: Location, candidate: _Candidate, rows: dict[str, pa.Table], extra: pa.Table
) -> EvaluationSummary:
    run, classifier, test = candidate.run, candidate.classifier, rows["test"]
    classes, settings, seen = classifier.classes, run.job.promote, _seen_before(candidate, test)
    read, unknown = (
        candidate.task.predictions.of,
        Unknown.among(classes, settings.unknown) if settings.unknown else None,
    )
    validation = candidate.task.predictions.tuned(classes, rows["validation"], unknown)
    decision, tuned = validation.decision, []
    for target in settings.targets:
        tuned.append(tune(validation, read(decision, test)[~seen], target))
        decision = decision.with_threshold(target.label, tuned[-1].threshold)
    predictions = read(decision, test)
    shortcuts = _shortcuts(candidate, decision, test, rows["validation"])
    out_of_fold = _out_of_fold_predictions(candidate, rows["validation"])
    method, fullest = next(iter(out_of_fold)), max(out_of_fold.values(), key=lambda each: len(each.odds))
    doubted = out_of_fold[method].suspects()
    doubted = doubted.filter(pc.invert(pc.is_in(doubted["key"], run.reviewed()["key"])))
    metrics = Metrics(
        test=predictions.measure(),
        unseen=predictions[~seen].measure() if seen.any() else None,
        test_sets=_test_sets(candidate, rows["extra"], extra, decision),
        detector=tuned[0] if settings.detector else None,
        detectors=tuned[bool(settings.detector) :] or None,
        threshold=decision.threshold,
        thresholds=decision.thresholds,
        unknown=decision.unknown,
        never_found=_never_found(read(decision, rows["validation"]), predictions),
        cross_validation=_cross_validation(candidate, decision),
        shortcuts=shortcuts or None,
    )
    (draft / METRICS).write_bytes(metrics.encode())
    if len(held_back := candidate.dataset.held_back()):
        novelty = pc.round(held_back["novelty"].cast(pa.float64()), 3)
        write_csv(
            draft / HELD_BACK_SHEET, held_back.drop_columns("novelty").append_column("novelty", novelty)
        )
    named = [test.append_column("test_set", pa.nulls(len(test), pa.string())), rows["extra"]]
    write_csv(draft / SUSPECTS, suspects.with_earlier_rounds(doubted, run))
    write_csv(draft / PREDICTIONS, pa.concat_tables(_sheet(each, read(decision, each)) for each in named))
    found = findings.gather(candidate.dataset, candidate.task.labelling, test, predictions, doubted)
    found |= {"suspect_count": len(doubted), "suspect_method": method, "advice": what_to_try(fullest)}
    write_json(draft / FINDINGS, found)
    return EvaluationSummary(metrics=metrics.headlines)


def _seen_before(candidate: _Candidate, test: pa.Table) -> np.ndarray:
    """Finds what a warm start brought. The splits have already judged the dataset's own pictures."""
    own = candidate.dataset.manifest(["sha1", "split"]).filter(pc.field("split") != "test")["sha1"]
    return are_among(test, *candidate.classifier.fingerprinted(without=own))


def _never_found(*parts: LabelledPredictions) -> dict[str, int]:
    """Returns the classes of which no picture is given its label, with how many pictures each has."""
    pictures, hits = np.sum([each.recall_counts() for each in parts], axis=0)
    return {parts[0].decision.classes[at]: int(pictures[at]) for at in np.flatnonzero(pictures * (hits == 0))}


def _shortcuts(candidate: _Candidate, decision: Decision, *held_out: pa.Table) -> list[Shortcut]:
    task, cache = candidate.task, picture_cache(candidate.run.store, candidate.classifier.recipe)
    answers = pa.concat_tables(
        pa.table(
            {"sha1": rows["sha1"], "predicted": task.predictions.of(decision, rows).sheet()["predicted"]}
        )
        for rows in held_out
    )
    return shortcuts_of(candidate.dataset, cache, answers, task.labelling)


def _test_sets(
    candidate: _Candidate, rows: pa.Table, listed: pa.Table, decision: Decision
) -> dict[str, ExtraScores]:
    """A picture is left out if it is unreadable, of an unknown class, or known from a warm start."""
    classifier, names = candidate.classifier, candidate.run.job.test_sets
    if not names:
        return {}
    cached = stored_rows(picture_cache(candidate.run.store, classifier.recipe), rows["sha1"], ["fingerprint"])
    unseen = ~seen_by(classifier, cached)
    predictions, scores = candidate.task.predictions.of(decision, rows), {}
    for name in names:
        counted = predictions[unseen & pc.equal(rows["test_set"], name).to_numpy(zero_copy_only=False)]
        members = listed.filter(pc.field("test_set") == name)
        unknown = set(classes_of(members, f"test_sets.{name}", candidate.task.labelling)) - set(
            classifier.classes
        )
        scores[name] = ExtraScores(
            **dict(counted.measure()), listed=len(members), unknown_classes=sorted(unknown)
        )
    return scores


def _cross_validation(candidate: _Candidate, decision: Decision) -> CrossValidation | None:
    if not candidate.folds:
        return None
    folds = []
    for index, folder in enumerate(candidate.folds):
        rows = candidate.dataset.once_each(read_table(folder / HELD_OUT_PREDICTIONS))
        scores = candidate.task.predictions.of(decision, rows).measure().headline
        folds.append(FoldScores.model_validate({"index": index, **dict(scores)}))

    def spread(values: list[float]) -> Spread:
        return Spread(mean=statistics.fmean(values), deviation=statistics.stdev(values))

    return CrossValidation(
        folds=folds,
        accuracy=spread([fold.accuracy for fold in folds]),
        balanced_accuracy=spread([fold.balanced_accuracy for fold in folds]),
    )


def _out_of_fold_predictions(candidate: _Candidate, validation: pa.Table) -> dict[str, OutOfFoldPredictions]:
    """Returns those that cost no pass through a backbone, by their method, and the best first."""
    run, classifier = candidate.run, candidate.classifier
    splits = candidate.dataset.manifest(["split"])["split"]
    pictures = candidate.dataset.manifest(_COLUMNS, np.asarray(pc.not_equal(splits, "test")))
    kind, out_of_fold = candidate.task.out_of_fold, {}
    if candidate.folds:
        columns = ["sha1", "classes", "scores"]
        held_out = pa.concat_tables(
            read_table(fold / HELD_OUT_PREDICTIONS, columns) for fold in candidate.folds
        )
        rows = pictures.filter(pc.is_in(pictures["sha1"], held_out["sha1"]))
        held_out = held_out.take(pc.index_in(rows["sha1"], held_out["sha1"]))
        for name in columns[1:]:
            rows = rows.append_column(name, held_out[name])
        out_of_fold["folds"] = kind.from_predictions(rows, classifier.classes)
    # A fine-tuned model has no features of its own, but may have started from a backbone that has.
    if backbone_key := classifier.backbone_key or export_summary(run.output("export")).backbone_key:
        cache = feature_cache(run.store, backbone_key)
        run.pin(cache.folder)
        found = cache.find(pictures["sha1"])
        cached = pc.is_valid(found["sha1"])
        if found["sha1"].null_count < len(pictures) / 2:
            if found["sha1"].null_count:
                pictures, found = pictures.filter(cached), found.filter(cached)
            out_of_fold["features"] = suspects.from_features(kind, pictures, classifier.classes, cache, found)
    return out_of_fold or {"validation": kind.from_predictions(validation, classifier.classes)}


def _sheet(rows: pa.Table, predictions: LabelledPredictions) -> pa.Table:
    return pa.table(
        {
            **{name: rows[name] for name in ("key", "label")},
            **predictions.sheet(),
            "test_set": rows["test_set"],
            "novelty": pc.round(rows["novelty"].cast(pa.float64()), 3),
        }
    )
