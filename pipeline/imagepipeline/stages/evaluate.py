"""Evaluate: scores the candidate, and the versions that it will be held against. It judges nothing."""

import statistics
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.evaluation import findings, rivals, suspects
from imagepipeline.evaluation.answers import Answers, joined
from imagepipeline.evaluation.detector import tune
from imagepipeline.evaluation.files import FINDINGS, METRICS, PREDICTIONS, SUSPECTS
from imagepipeline.evaluation.metrics import headline, measure
from imagepipeline.evaluation.spreadsheets import write_csv
from imagepipeline.model.classifier import Classifier
from imagepipeline.model.features import feature_cache
from imagepipeline.registry.history import Registry
from imagepipeline.registry.version import Threshold
from imagepipeline.runs import Outcome, Run, Work
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_table, write_json, write_table
from imagepipeline_data.storage.store import read_summary

EVALUATION_VERSION = 1
"""Raise this when the same predictions would give other scores or findings."""

_COLUMNS = ["key", "label", "split", "sha1", "page"]


@dataclass(frozen=True)
class _Candidate:
    run: Run
    classifier: Classifier
    dataset: Dataset
    folds: list[Location]


def run(run: Run) -> Outcome:
    folds = [run.output(f"fold-{index}") for index in range(run.job.train.folds or 0)]
    candidate = _Candidate(
        run, Classifier.open(run.output("train")), Dataset.open(run.output("preprocess")), folds
    )
    extra = run.pictures(["test_set", "key", "label", "sha1"]).filter(pc.field("test_set").is_valid())
    detector = run.job.promote.detector
    key = key_of(
        EVALUATION_VERSION,
        candidate.classifier.key,
        candidate.dataset.key,
        [fold.name for fold in folds],
        sorted(run.job.test_sets),
        key_of_rows(row for batch in extra.to_batches(4096) for row in batch.to_pylist()),
        detector and detector.model_dump(exclude={"required"}),
    )
    output = run.pin(run.store / f"evaluations/{key}")
    work = Work() if output.exists() else _evaluate(candidate, extra, output)
    return Outcome(output, {"metrics": read_summary(output)["metrics"]}, work)


def _evaluate(candidate: _Candidate, extra: pa.Table, output: Location) -> Work:
    """Asks for all predictions at once, since each asking can be an application on the cluster."""
    from imagepipeline.scoring.predictions import predict_pictures

    run, classifier, dataset = candidate.run, candidate.classifier, candidate.dataset
    registry = Registry(run.store, run.job.name)
    others = rivals.unscored(run, output, rivals.rivals_of(run, registry, registry.history()))
    own = {
        "test": dataset.split("test", [*_COLUMNS, "fingerprint", "category_path", "depth"]),
        "validation": dataset.split("validation", _COLUMNS),
        "extra": extra.filter(pc.field("sha1").is_valid() & pc.field("label").isin(classifier.classes)),
    }
    requests = [(classifier, pictures) for pictures in own.values()]
    requests += [(rival, rivals.shared_pictures(own["test"], rival)) for rival in others]
    tables, work = predict_pictures(run, "evaluate", requests)
    rows = {name: joined(own[name], table) for name, table in zip(own, tables, strict=False)}
    run.store.build(output, lambda draft: _write(draft, candidate, rows, extra))
    for rival, predictions in zip(others, tables[len(own) :], strict=True):
        rivals.store_comparison(run, output, rival, predictions)
    return work


def _write(draft: Location, candidate: _Candidate, rows: dict[str, pa.Table], extra: pa.Table) -> Json:
    run, classifier, test = candidate.run, candidate.classifier, rows["test"]
    answers, seen = Answers.of(classifier.classes, test), rivals.seen_by(classifier, test)
    scores = measure(answers)
    tuned = threshold = None
    if detector := run.job.promote.detector:
        tuned = tune(Answers.of(classifier.classes, rows["validation"]), answers[~seen], detector)
        threshold = Threshold(detector.label, tuned["threshold"])
    doubted, method = _suspects(candidate, rows["validation"])
    metrics = {
        "test": scores,
        "unseen": measure(answers[~seen]) if seen.any() else None,
        "test_sets": _test_sets(candidate, rows["extra"], extra),
        "detector": tuned,
        "threshold": threshold and vars(threshold),
        "cross_validation": _cross_validation(run, len(candidate.folds)),
    }
    write_json(draft / METRICS, metrics)
    write_table(draft / rivals.TEST_PREDICTIONS, test.append_column("seen", pa.array(seen, pa.bool_())))
    named = [test.append_column("test_set", pa.nulls(len(test), pa.string())), rows["extra"]]
    write_csv(draft / PREDICTIONS, pa.concat_tables(_sheet(each, classifier, threshold) for each in named))
    write_csv(draft / SUSPECTS, doubted)
    found = findings.gather(candidate.dataset, test, doubted, picture_cache(run.store, classifier.recipe))
    write_json(draft / FINDINGS, {**found, "suspect_count": len(doubted), "suspect_method": method})
    summary = headline(scores)
    if metrics["test_sets"]:
        summary["test_sets"] = {name: headline(each) for name, each in metrics["test_sets"].items()}
    if spread := metrics["cross_validation"]:
        summary["cross_validation"] = {name: spread[name] for name in ("accuracy", "balanced_accuracy")}
    return {"metrics": summary}


def _test_sets(candidate: _Candidate, rows: pa.Table, listed: pa.Table) -> Json:
    """A picture is left out if it is unreadable, of an unknown class, or known from a warm start."""
    classifier, names = candidate.classifier, candidate.run.job.test_sets
    if not names:
        return {}
    cached = picture_cache(candidate.run.store, classifier.recipe).find(rows["sha1"], ["fingerprint"])
    unseen = ~rivals.seen_by(classifier, cached)
    answers, scores = Answers.of(classifier.classes, rows), {}
    for name in names:
        counted = answers[unseen & pc.equal(rows["test_set"], name).to_numpy(zero_copy_only=False)]
        members = listed.filter(pc.field("test_set") == name)
        unknown = set(pc.unique(members["label"]).drop_null().to_pylist()) - set(classifier.classes)
        scores[name] = {**measure(counted), "listed": len(members), "unknown_classes": sorted(unknown)}
    return scores


def _cross_validation(run: Run, count: int) -> Json | None:
    folds = [ended.summary["fold"] for index in range(count) if (ended := run.outcome(f"fold-{index}"))]
    if not folds:
        return None
    values = {name: [fold[name] for fold in folds] for name in ("accuracy", "balanced_accuracy")}
    spread = {
        name: {"mean": statistics.fmean(each), "deviation": statistics.stdev(each)}
        for name, each in values.items()
    }
    return {"folds": folds, **spread}


def _suspects(candidate: _Candidate, validation: pa.Table) -> tuple[pa.Table, str]:
    """Takes the best out-of-fold opinion that costs no pass through a backbone."""
    run, classifier = candidate.run, candidate.classifier
    pictures = candidate.dataset.manifest([*_COLUMNS, "duplicate_group"]).filter(pc.field("split") != "test")
    if candidate.folds:
        held_out = pa.concat_tables(read_table(fold / "predictions.parquet") for fold in candidate.folds)
        pictures = pictures.filter(pc.is_in(pictures["sha1"], held_out["sha1"]))
        held_out = held_out.take(pc.index_in(pictures["sha1"], held_out["sha1"]))
        for name in ("classes", "scores"):
            pictures = pictures.append_column(name, held_out[name])
        return suspects.from_predictions(pictures, classifier.classes), "folds"
    # A fine-tuned model has no features of its own, but may have started from a backbone that has.
    if backbone_key := classifier.backbone_key or read_summary(run.output("export")).get("backbone_key"):
        cache = feature_cache(run.store, backbone_key)
        run.pin(cache.folder)
        found = cache.find(pictures["sha1"])
        cached = pc.is_valid(found["sha1"])
        if found["sha1"].null_count < len(pictures) / 2:
            pictures, found = pictures.filter(cached), found.filter(cached)
            return suspects.from_features(pictures, classifier.classes, cache, found), "features"
    return suspects.from_predictions(validation, classifier.classes), "validation"


def _sheet(rows: pa.Table, classifier: Classifier, threshold: Threshold | None) -> pa.Table:
    answers = Answers.of(classifier.classes, rows)
    labels = [classifier.classes[at] for at in answers.predicted]
    if threshold:
        labels = [
            threshold.label_for(*answer) for answer in zip(labels, answers.confidence.tolist(), strict=True)
        ]
    return pa.table(
        {
            **{name: rows[name] for name in ("key", "label")},
            "predicted": pa.array(labels, pa.string()),
            "score": answers.confidence.astype(float).round(6),
            "label_score": answers.score_of(answers.truth).astype(float).round(6),
            "test_set": rows["test_set"],
        }
    )
