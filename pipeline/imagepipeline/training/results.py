"""Calibrates a trained model and publishes it, or a fold's predictions."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import scores_kept
from imagepipeline.artifacts.classifier import INT8, TRAINED_ON, Classifier
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.artifacts.metrics import FoldScores
from imagepipeline.artifacts.novelty import NOVELTY, Novelty
from imagepipeline.artifacts.trainings import (
    HELD_OUT_PREDICTIONS,
    HISTORY,
    LAYERS,
    TrainingFacts,
    TrainingSummary,
)
from imagepipeline.model.network import save_classifier
from imagepipeline.training.context import Context, ProcessGroup
from imagepipeline.training.evaluator import evaluations
from imagepipeline.training.examples import Examples, sample_of
from imagepipeline.training.hparams import hparams_of, trial_id
from imagepipeline.training.loop import PhaseResult, validation_scores
from imagepipeline.training.novelty import fit_novelty
from imagepipeline.training.readers import windows_of
from imagepipeline.training.reporting import TENSORBOARD, Board, class_coverage, format_metrics
from imagepipeline.training.step import ReplicatedForward
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_table, write_json, write_table
from imagepipeline_data.storage.outputs import Output

_NOVELTY_SAMPLE = 4096
_FEATURE_BYTES = 128 << 20

log = logging.getLogger(__name__)


def publish_classifier(
    context: Context, group: ProcessGroup, results: list[PhaseResult], layers: str, board: Board | None
) -> None:
    """Calibrates the trained network on the validation split, and publishes it with its history."""
    job, dataset, validation = context.job, context.dataset, context.splits.validation
    (logits,) = _logits(context, validation)
    temperature, corrections = calibrated = context.learning.calibrate(validation.labels, logits)
    scores = validation_scores(job, validation, calibrated(logits)) if len(validation) else {}
    if scores:
        log.info("On validation, at temperature %.3g: %s", temperature, format_metrics(scores))
    backbone_key = None if any(each.changed_backbone for each in results) else context.backbone_key
    seen = np.sum([each.progress.seen for each in results], axis=0)
    novelty = _novelty(context)
    history = _history(results) | {
        "coverage": class_coverage(dataset.classes, context.learning, context.splits, seen),
        "evaluator": evaluations(context.task),
    }

    def write(folder: Location) -> TrainingSummary:
        key, classes = context.task.output.name, tuple(dataset.classes)
        classifier = Classifier(
            folder,
            key,
            classes,
            dataset.recipe,
            temperature,
            backbone_key,
            has_novelty=True,
            task=job.task,
            corrections=corrections,
        )
        if context.converted and job.model.precision == "int8":
            context.converted.copy_to(INT8, folder / INT8)
            classifier = replace(classifier, quantized_from=export_summary(context.export).backbone_key)
        save_classifier(context.network, classifier)
        (folder / NOVELTY).write_bytes(novelty.encode())
        write_table(folder / TRAINED_ON, _trained_on(context))
        write_json(folder / HISTORY, history)
        (folder / LAYERS).write_bytes(layers.encode())
        _keep_board(context, group, results, board, scores, folder)
        training = TrainingFacts(
            phases=[each.summary for each in results],
            validation=scores,
            temperature=temperature,
            strategy=job.cluster.strategy,
            mixed_precision=group.mixed_precision,
            devices=group.devices,
            folder=context.store.relative(context.task.output),
        )
        if training.undid_fine_tuning:
            log.warning("Fine-tuning never beat the model that it started from, and was undone")
        return TrainingSummary(training=training, embedded=group.embedded)

    context.store.build(context.task.output, write)


def publish_fold(
    context: Context, group: ProcessGroup, results: list[PhaseResult], board: Board | None
) -> None:
    """Publishes the calibrated predictions for the fold that was held out."""
    validation, held_out = context.splits.validation, context.splits.held_out
    if (inherited := _inherited(context)) is not None:  # A warm start has trained on these already.
        is_known = pc.is_in(held_out.rows["sha1"], value_set=inherited["sha1"].combine_chunks())
        held_out = held_out.take(np.flatnonzero(pc.invert(is_known)))
        if not len(held_out):
            raise UserError(
                f"model.warm_start was trained on every picture of fold {context.fold}, so none can "
                "validate it. Remove train.folds or the warm start."
            )
    tuning, logits = _logits(context, validation, held_out)
    learning, kept = context.learning, scores_kept(context.job.task, logits.shape[1])
    probabilities = learning.probabilities(learning.calibrate(validation.labels, tuning)(logits))
    ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :kept]
    predictions = {
        "sha1": held_out.rows["sha1"],
        "classes": pa.array(list(ranked), pa.list_(pa.int32())),
        "scores": pa.array(list(np.take_along_axis(probabilities, ranked, 1)), pa.list_(pa.float32())),
    }
    predictions["novelty"] = np.concatenate(list(map(_novelty(context), _features(context, held_out))))
    scores = {
        name: float(learning.metrics[name](held_out.labels, probabilities))
        for name in ("accuracy", "balanced_accuracy")
    }
    log.info("Fold %s: %s", context.fold, format_metrics(scores))

    def write(folder: Location) -> TrainingSummary:
        write_table(folder / HELD_OUT_PREDICTIONS, pa.table(predictions))
        write_json(folder / HISTORY, _history(results))
        _keep_board(context, group, results, board, scores, folder)
        fold = FoldScores.model_validate({"index": context.fold, "pictures": len(held_out), **scores})
        return TrainingSummary(fold=fold, embedded=group.embedded)

    context.store.build(context.task.output, write)


def _keep_board(
    context: Context,
    group: ProcessGroup,
    results: list[PhaseResult],
    board: Board | None,
    scores: dict[str, float],
    folder: Location,
) -> None:
    if board:
        settings = hparams_of(context, results, mixed_precision=group.mixed_precision)
        board.conclude(trial_id(context), settings, scores)
        board.folder.copy_to(folder / TENSORBOARD)


def _logits(context: Context, *splits: Examples) -> list[np.ndarray]:
    phase = context.phases[-1]
    forward = ReplicatedForward(context.model(phase))
    return [
        forward.outputs(context.reader(phase, split), phase.validation_batch(context.job)) for split in splits
    ]


def _novelty(context: Context) -> Novelty:
    train, validation = context.splits.train, context.splits.validation
    count = min(_NOVELTY_SAMPLE, _rows_in_memory(context))
    sample = train.take(sample_of(train.strata, count, evenly=True))
    ranked_among = (validation if len(validation) else train).first(count)
    own, others = (np.concatenate(list(_features(context, each))) for each in (sample, ranked_among))
    counts = context.learning.counts(ranked_among.labels, len(context.dataset.classes))
    return fit_novelty(own, sample.strata, others, counts)


def _features(context: Context, examples: Examples) -> Iterator[np.ndarray]:
    """Yields the trained backbone's features, in blocks."""
    phase = context.phases[-1]
    if not phase.on_pictures:
        yield from windows_of(context.reader(phase, examples))
        return
    backbone, size = ReplicatedForward(context.network.get_layer("backbone")), _rows_in_memory(context)
    for block in np.split(np.arange(len(examples)), range(size, len(examples), size)):
        yield backbone.outputs(
            context.reader(phase, examples.take(block)), phase.validation_batch(context.job)
        )


def _rows_in_memory(context: Context) -> int:
    return max(_FEATURE_BYTES // (4 * export_summary(context.export).feature_width), 1)


def _history(results: list[PhaseResult]) -> Json:
    return {"epochs": [record for each in results for record in each.progress.epochs]}


def _inherited(context: Context) -> pa.Table | None:
    is_warm = Output.open(context.export).has(TRAINED_ON)
    return read_table(context.export / TRAINED_ON, ["sha1", "fingerprint"]) if is_warm else None


def _trained_on(context: Context) -> pa.Table:
    tables = [context.dataset.split(name, ["sha1", "fingerprint"]) for name in ("train", "validation")]
    if (inherited := _inherited(context)) is not None:
        tables.append(inherited)
    return pa.concat_tables(tables).group_by(["sha1", "fingerprint"], use_threads=False).aggregate([])
