"""Calibrates a trained model and publishes it, or a fold's predictions."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.backbones import backbone_summary
from imagepipeline.artifacts.caches import scores_kept
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    HEAD_WEIGHTS,
    TRAINED_ON,
    Classifier,
    digest_of,
    encode_head,
    key_of_weights,
    write_trained_on,
)
from imagepipeline.artifacts.metrics import FoldScores
from imagepipeline.artifacts.novelty import NOVELTY, Novelty
from imagepipeline.artifacts.trainings import (
    HELD_OUT_PREDICTIONS,
    HISTORY,
    LAYERS,
    TrainingFacts,
    TrainingSummary,
)
from imagepipeline.training.board import TENSORBOARD, Board
from imagepipeline.training.context import Context
from imagepipeline.training.examples import sample_of
from imagepipeline.training.novelty import fit_novelty
from imagepipeline.training.reporting import class_coverage, format_metrics
from imagepipeline.training.trained import PhaseResult, Trained, validation_scores
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_json, read_table, write_json, write_table
from imagepipeline_data.storage.outputs import Output

_NOVELTY_SAMPLE = 4096
_FEATURE_BYTES = 128 << 20

log = logging.getLogger(__name__)


def publish(context: Context, trained: Trained, board: Board | None) -> None:
    (_publish_classifier if context.fold is None else _publish_fold)(context, trained, board)


def _publish_classifier(context: Context, trained: Trained, board: Board | None) -> None:
    """Calibrates the trained network on the validation split, and publishes it with its history."""
    job, dataset, validation, results = (
        context.job,
        context.dataset,
        context.splits.validation,
        trained.phases,
    )
    logits = trained.logits(validation)
    temperature, corrections = calibrated = context.learning.calibrate(validation.labels, logits)
    scores = validation_scores(job, validation, calibrated(logits)) if len(validation) else {}
    if scores:
        log.info("On validation, at temperature %.3g: %s", temperature, format_metrics(scores))
    seen = np.sum([each.progress.seen for each in results], axis=0)
    novelty = _novelty(context, trained)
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
    validation, held_out = context.splits.validation, context.splits.held_out
    if (inherited := _inherited(context)) is not None:  # A warm start has trained on these already.
        is_known = pc.is_in(held_out.rows["sha1"], value_set=inherited["sha1"].combine_chunks())
        held_out = held_out.take(np.flatnonzero(pc.invert(is_known)))
        if not len(held_out):
            raise UserError(
                f"model.warm_start was trained on every picture of fold {context.fold}, so none can "
                "validate it. Remove train.folds or the warm start."
            )
    tuning, logits = trained.logits(validation), trained.logits(held_out)
    learning, kept = context.learning, scores_kept(context.job.task, logits.shape[1])
    probabilities = learning.probabilities(learning.calibrate(validation.labels, tuning)(logits))
    ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :kept]
    predictions = {
        "sha1": held_out.rows["sha1"],
        "classes": pa.array(list(ranked), pa.list_(pa.int32())),
        "scores": pa.array(list(np.take_along_axis(probabilities, ranked, 1)), pa.list_(pa.float32())),
    }
    predictions["novelty"] = np.concatenate(list(map(_novelty(context, trained), trained.features(held_out))))
    scores = {
        name: float(learning.metrics[name](held_out.labels, probabilities))
        for name in ("accuracy", "balanced_accuracy")
    }
    log.info("Fold %s: %s", context.fold, format_metrics(scores))

    def write(folder: Location) -> TrainingSummary:
        write_table(folder / HELD_OUT_PREDICTIONS, pa.table(predictions))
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


def _novelty(context: Context, trained: Trained) -> Novelty:
    train, validation = context.splits.train, context.splits.validation
    count = min(_NOVELTY_SAMPLE, rows_in_memory(context))
    sample = train.take(sample_of(train.strata, count, evenly=True))
    ranked_among = (validation if len(validation) else train).first(count)
    own, others = (np.concatenate(list(trained.features(each))) for each in (sample, ranked_among))
    counts = context.learning.counts(ranked_among.labels, len(context.dataset.classes))
    return fit_novelty(own, sample.strata, others, counts)


def rows_in_memory(context: Context) -> int:
    """Returns how many pictures' features may be held at once."""
    return max(_FEATURE_BYTES // (4 * context.exported.feature_width), 1)


def _evaluations(context: Context) -> list[Json]:
    """Returns the evaluator's scores."""
    folder = context.checkpoints_folder / "evaluator"
    records = (context.store.read_or_set_aside(folder / entry.name, read_json) for entry in folder.entries())
    return list(filter(None, records))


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
