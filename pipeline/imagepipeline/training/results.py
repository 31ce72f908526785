"""Calibrates a trained model and publishes it, or a fold's predictions."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.backbones import backbone_summary
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    HEAD_WEIGHTS,
    OUT_OF_FOLD,
    TRAINED_ON,
    WARM_START_HEAD,
    Classifier,
    digest_of,
    encode_head,
    key_of_weights,
    write_trained_on,
)
from imagepipeline.artifacts.metrics import FoldScores
from imagepipeline.artifacts.novelty import NOVELTY
from imagepipeline.artifacts.trainings import (
    HELD_OUT_PREDICTIONS,
    HISTORY,
    LAYERS,
    TrainingFacts,
    TrainingSummary,
)
from imagepipeline.runtime.memory import log_peaks
from imagepipeline.training.board import TENSORBOARD, Board
from imagepipeline.training.context import Context
from imagepipeline.training.held_out import HeldOut, Tuning, prediction_table, tune
from imagepipeline.training.novelty import ranks_of
from imagepipeline.training.reporting import class_coverage, format_metrics
from imagepipeline.training.trained import PhaseResult, Trained, validation_scores
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_json, read_table, write_json, write_table
from imagepipeline_data.storage.outputs import Output

log = logging.getLogger(__name__)


def publish(context: Context, trained: Trained, board: Board | None) -> None:
    for name, devices in trained.processes.devices.items():
        log_peaks(name, devices)
    (_publish_classifier if context.fold is None else _publish_fold)(context, trained, board)


def _publish_classifier(context: Context, trained: Trained, board: Board | None) -> None:
    """Calibrates the trained network on held-out pictures, and publishes it with its history."""
    job, dataset, results = context.job, context.dataset, trained.phases
    (examples, logits, _), (calibrator, novelty, out_of_fold) = _tuned(context, trained)
    temperature, corrections = calibrator
    scores = validation_scores(job, examples, calibrator(logits)) if len(examples) else {}
    if scores:
        where = "On validation" if out_of_fold is None else "Out of fold"
        log.info("%s, at temperature %.3g: %s", where, temperature, format_metrics(scores))
    seen = np.sum([each.progress.seen for each in results], axis=0)
    history = _history(results) | {
        "coverage": class_coverage(dataset.classes, context.learning, context.splits, seen),
        "evaluator": _evaluations(context),
    }

    def write(folder: Location) -> TrainingSummary:
        classifier = Classifier(
            folder,
            context.task.output.name,
            tuple(dataset.classes),
            dataset.recipe,
            temperature,
            backbone_key=None,
            has_novelty=True,
            task=job.task,
            corrections=corrections,
        )
        if trained.save_whole:
            trained.save_whole(classifier)
        else:
            _save_head(context, trained.head_weights, classifier)
        (folder / NOVELTY).write_bytes(novelty.encode())
        if out_of_fold is not None:
            write_table(folder / OUT_OF_FOLD, out_of_fold)
        if head := results[-1].warm_start_head:
            (folder / WARM_START_HEAD).write_bytes(encode_head(head))
        write_trained_on(folder, _trained_on(context), job.name)
        write_json(folder / HISTORY, history)
        (folder / LAYERS).write_bytes(trained.layers.encode())
        _keep_board(context, board, scores, folder)
        training = TrainingFacts(
            phases=[each.summary for each in results],
            validation=scores,
            temperature=temperature,
            strategy=job.cluster.strategy,
            mixed_precision=trained.mixed_precision,
            devices=trained.processes.devices,
            folder=context.store.relative(context.task.output),
        )
        if training.undid_fine_tuning:
            log.warning("Fine-tuning never beat the model that it started from, and was undone")
        return TrainingSummary(training=training, embedded=trained.processes.embedded)

    context.store.build(context.task.output, write)


def _save_head(context: Context, weights: list[np.ndarray], classifier: Classifier) -> None:
    frozen = str(context.exported.backbone_key)
    Output.open(context.export).copy_to(ARCHITECTURE, classifier.folder / ARCHITECTURE)
    (classifier.folder / HEAD_WEIGHTS).write_bytes(encode_head(weights))
    digests = [*backbone_summary(context.store, frozen).digests, *map(digest_of, weights)]
    replace(
        classifier,
        backbone_key=context.backbone_key,
        weights=key_of_weights(digests, classifier.classes),
        quantized_from=frozen if context.job.model.precision == "int8" else None,
        has_linear_head=context.exported.has_linear_head,
    ).describe()


def _publish_fold(context: Context, trained: Trained, board: Board | None) -> None:
    """Publishes the calibrated predictions for the fold that was held out."""
    held_out = context.splits.held_out
    if (inherited := _inherited(context)) is not None:  # A warm start has trained on these already.
        is_known = pc.is_in(held_out.rows["sha1"], value_set=inherited["sha1"].combine_chunks())
        held_out = held_out.take(np.flatnonzero(pc.invert(is_known)))
        if not len(held_out):
            raise UserError(
                f"model.warm_start was trained on every picture of fold {context.fold}, so none can "
                "validate it. Remove train.folds or the warm start."
            )
    (calibrator, novelty, _), learning = _tuned(context, trained)[1], context.learning
    probabilities = learning.probabilities(logits := calibrator(trained.logits(held_out)))
    novelties = ranks_of(novelty, np.concatenate(list(map(novelty.distances, trained.features(held_out)))))
    predictions = prediction_table(context.job.task, held_out, logits, novelties)
    scores = {
        name: float(learning.metrics[name](held_out.labels, probabilities))
        for name in ("accuracy", "balanced_accuracy")
    }
    log.info("Fold %s: %s", context.fold, format_metrics(scores))

    def write(folder: Location) -> TrainingSummary:
        write_table(folder / HELD_OUT_PREDICTIONS, predictions)
        write_json(folder / HISTORY, _history(trained.phases))
        _keep_board(context, board, scores, folder)
        fold = FoldScores.model_validate({"index": context.fold, "pictures": len(held_out), **scores})
        return TrainingSummary(fold=fold, embedded=trained.processes.embedded)

    context.store.build(context.task.output, write)


def _keep_board(context: Context, board: Board | None, scores: dict[str, float], folder: Location) -> None:
    if board:
        job, run = context.job, context.task.run.folder.name
        settings = job.model_dump(mode="json", include={"name", "image", "model", "train"})
        settings |= {"run": run, "pictures": context.dataset.summary.images}
        fold = "" if context.fold is None else f"/fold-{context.fold}"
        board.conclude(f"{job.name}/{run}{fold}", settings, scores)
        board.folder.copy_to(folder / TENSORBOARD)


def _tuned(context: Context, trained: Trained) -> tuple[HeldOut, Tuning]:
    splits, out_of_fold = context.splits, trained.phases[-1].out_of_fold
    held_out = out_of_fold or HeldOut(splits.validation, trained.logits(splits.validation))
    fitted, width = splits.both if out_of_fold else splits.train, context.exported.feature_width
    return held_out, tune(context.job.task, fitted, held_out, trained.features, width)


def _evaluations(context: Context) -> list[Json]:
    """Returns the evaluator's scores."""
    folder = context.checkpoints_folder / "evaluator"
    files = (folder / entry.name for entry in context.store.entries_in(folder))
    return list(filter(None, (context.store.read_or_set_aside(file, read_json) for file in files)))


def _history(results: list[PhaseResult]) -> Json:
    return {"epochs": [record for each in results for record in each.progress.epochs]}


def _inherited(context: Context) -> pa.Table | None:
    is_warm = Output.open(context.export).has(TRAINED_ON)
    return read_table(context.export / TRAINED_ON, ["sha1", "fingerprint"]) if is_warm else None


def _trained_on(context: Context) -> pa.Table:
    """Only the pictures that a warm start brings have their fingerprints. The ledger has the others'."""
    sha1s = pa.concat_tables(context.dataset.split(name, ["sha1"]) for name in ("train", "validation"))[
        "sha1"
    ]
    own = pa.table({"sha1": (unique := sha1s.unique()), "fingerprint": pa.nulls(len(unique), pa.binary())})
    if (inherited := _inherited(context)) is None:
        return own
    return pa.concat_tables([own, inherited.filter(~pc.field("sha1").isin(unique))])
