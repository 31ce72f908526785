"""Runs one process of a training that needs the Keras network, from its first line to the published model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from imagepipeline.model.head import LinearHead
from imagepipeline.model.layers import layer_rows
from imagepipeline.model.network import is_new, save_classifier
from imagepipeline.model.unready import check_frozen
from imagepipeline.runtime.memory import lack_of_memory
from imagepipeline.training.batches import Loader, decoding
from imagepipeline.training.board import SAMPLES, Board
from imagepipeline.training.context import Context
from imagepipeline.training.evaluator import evaluate_checkpoints
from imagepipeline.training.examples import Examples
from imagepipeline.training.freezing import frozen_flags, trained_flags
from imagepipeline.training.held_out import rows_in_memory
from imagepipeline.training.loop import Interrupted, Loop, deferred_signals
from imagepipeline.training.plan import Phase
from imagepipeline.training.process_group import ProcessGroup
from imagepipeline.training.readers import Reader, RecordReader, own_shards, windows_of
from imagepipeline.training.reporting import Reporter, layer_table, reporting
from imagepipeline.training.results import publish
from imagepipeline.training.solving import solve_head
from imagepipeline.training.step import ReplicatedForward
from imagepipeline.training.trained import PhaseResult, Trained
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.documents import Json

_STANDARDISING_SAMPLE = 512
_LOST_PEER = (tf.errors.UnavailableError, tf.errors.DeadlineExceededError, tf.errors.AbortedError)


def train_with_keras(context: Context, devices: Json) -> None:
    topology = context.topology
    try:
        with _explaining_lack_of_memory(context, context.phases[-1]):
            if topology.role == "evaluator":
                evaluate_checkpoints(context)
            else:
                (_run_chief if topology.is_chief else _run_worker)(context, ProcessGroup(context, devices))
    except _LOST_PEER as error:
        raise RetriableError(
            f"{topology.name} lost touch with another process, or waited for it beyond train.stall_seconds. "
            f"A retry resumes from the last checkpoint. TensorFlow says: {error.message.strip()[:500]}"
        ) from None


@contextmanager
def _explaining_lack_of_memory(context: Context, phase: Phase) -> Iterator[None]:
    """A smaller batch would train another model, so the user has to choose it. A retry would not help."""
    try:
        yield
    except tf.errors.OpError as error:
        if not (cause := lack_of_memory(error)):
            raise
        section = "train.fine_tune" if phase.name == "fine_tune" else "train"
        sizes = f"{section}.batch_size from {phase.settings.batch_size}"
        if size := context.job.train.validation.batch_size:
            sizes += f" and train.validation.batch_size from {size}"
        raise UserError(
            f"{context.topology.name} ran out of memory. Lower {sizes}, or choose a smaller image.size or "
            f"model. On a GPU, check that no other program has filled it. TensorFlow says: {cause}"
        ) from None


def _run_chief(context: Context, group: ProcessGroup) -> None:
    network, train = context.network, context.job.train
    layers = layer_table(layer_rows(network), trained_flags(network, train))  # Refuses a wrong choice early.
    check_frozen(network, frozen_flags(network, train), context.export)
    group.embed()
    with reporting(context.job, context.checkpoints_folder, context.dataset.classes) as reporter:
        if reporter.board:
            _show_samples(context, reporter.board)
        results = []
        for phase in context.phases:
            results.append(_fit(context, group, phase, reporter))
            if not (phase.on_pictures or phase.is_last or group.uses_servers):
                context.task.gather(context.topology, "head", {})
        last, forward = context.phases[-1], ReplicatedForward(context.model(context.phases[-1]))
        is_whole = not context.backbone_key or any(each.changed_backbone for each in results)
        trained = Trained(
            results,
            group.processes_after_training(),
            layers,
            logits=lambda examples: forward.outputs(
                context.reader(last, examples), last.validation_batch(context.job)
            ),
            features=partial(_trained_features, context) if last.on_pictures else context.features,
            head_weights=network.get_layer("head").get_weights(),
            save_whole=partial(save_classifier, network) if is_whole else None,
            mixed_precision=group.mixed_precision,
        )
        publish(context, trained, reporter.board)


def _run_worker(context: Context, group: ProcessGroup) -> None:
    if context.topology.role == "worker":
        group.embed()
    if not context.phases[-1].on_pictures:
        return
    for phase in [] if group.uses_servers else context.phases:
        if phase.on_pictures:
            _fit(context, group, phase, None)
        else:
            context.task.gather(context.topology, "head", {})
            checkpoint = context.checkpoints(phase).latest()
            if checkpoint is None:
                raise RetriableError("The head's checkpoint was removed while in use. Try again.")
            context.model(phase).set_weights(checkpoint.kept)
    group.wait_for_chief()  # A process that leaves early breaks the others' connections.


def _fit(context: Context, group: ProcessGroup, phase: Phase, reporter: Reporter | None) -> PhaseResult:
    if reporter and context.is_solved(phase):
        head, result = solve_head(context, phase, reporter)
        context.model(phase).set_weights(list(head))
        return result
    readers = context.readers(phase)
    if context.backbone_key and is_new(context.network.get_layer("head")):
        _standardise_head(context, phase, readers[0])
    engine, backbone = group.engine(phase), context.network.get_layer("backbone")
    before = backbone.get_weights() if phase.on_pictures else []
    examples = [reader.examples for reader in readers]
    shards = own_shards(examples, engine.replicas, engine.local_replicas) if phase.on_pictures else []
    with (
        context.staging.staged(shards, context.job.cluster.staging_mb << 20),
        deferred_signals(announce=context.topology.is_chief) as signalled,
        _explaining_lack_of_memory(context, phase),
    ):
        try:
            loop = Loop(context.job, phase, engine, readers, context.checkpoints(phase), reporter)
            result = loop.run(signalled)
        except Interrupted:
            if phase.on_pictures and not group.uses_servers:  # Nobody leaves before the chief has saved.
                context.task.gather(context.topology, "interrupted", {})
            raise
    if not phase.on_pictures:
        return result
    context.network.set_weights(engine.learner.model.get_weights())
    return replace(result, changed_backbone=not all(map(np.array_equal, before, backbone.get_weights())))


def _standardise_head(context: Context, phase: Phase, reader: Reader) -> None:
    blocks = windows_of(reader)
    if phase.on_pictures:
        blocks = _trained_features(context, reader.examples.first(_STANDARDISING_SAMPLE))
    head = LinearHead.standardising(blocks, len(context.dataset.classes))
    context.network.get_layer("head").set_weights(list(head))


def _trained_features(context: Context, examples: Examples) -> Iterator[np.ndarray]:
    """Yields what the network's backbone gives as it now is, in blocks."""
    phase, size = context.phases[-1], rows_in_memory(context.exported.feature_width)
    backbone = ReplicatedForward(context.network.get_layer("backbone"))
    for block in np.split(np.arange(len(examples)), range(size, len(examples), size)):
        yield backbone.outputs(
            context.reader(phase, examples.take(block)), phase.validation_batch(context.job)
        )


def _show_samples(context: Context, board: Board) -> None:
    records = RecordReader(context.splits.train.first(SAMPLES), context.staging)
    (batch,) = decoding(context.decoder)(Loader(records, SAMPLES, context.job.train.seed).one_pass())
    labels = records.examples.rows["label"].take(batch.rows[0]).to_pylist()
    board.samples(batch.per_replica[0].inputs.numpy(), labels)
