"""Runs one process of the train task, from its first line to the published model."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import tensorflow as tf

from imagepipeline.hooks import load_hook
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.model.head import is_new, standardise
from imagepipeline.model.unready import check_frozen
from imagepipeline.runtime.devices import claim_devices
from imagepipeline.training.batches import Loader, decoding
from imagepipeline.training.context import Context, ProcessGroup
from imagepipeline.training.evaluator import evaluate_checkpoints
from imagepipeline.training.freezing import frozen_flags, layer_table
from imagepipeline.training.loop import Interrupted, Loop, PhaseResult, deferred_signals
from imagepipeline.training.plan import Phase, checkpoints_of, uses_gradient_steps
from imagepipeline.training.readers import Reader, RecordReader, own_shards, windows_of
from imagepipeline.training.reporting import SAMPLES, Board, Reporter, open_board
from imagepipeline.training.results import publish_classifier, publish_fold
from imagepipeline.training.solving import solve_head
from imagepipeline.training.step import ReplicatedForward
from imagepipeline_data.errors import RetriableError

_STANDARDISING_SAMPLE = 512
_LOST_PEER = (tf.errors.UnavailableError, tf.errors.DeadlineExceededError, tf.errors.AbortedError)


def perform(task: LaunchSpec, topology: Topology) -> None:
    devices = claim_devices(task.run.job, topology)
    context = Context(task, topology)
    if topology.role == "evaluator":
        evaluate_checkpoints(context)
        return
    for setting, reference in context.job.train.hooks.items():
        load_hook(context.job, setting, reference)
    group = ProcessGroup(context, devices)
    try:
        if topology.is_chief:
            _run_chief(context, group)
        else:
            _run_worker(context, group)
    except _LOST_PEER as error:
        raise RetriableError(
            f"{topology.name} lost touch with another process, or waited for it beyond train.stall_seconds. "
            f"A retry resumes from the last checkpoint. TensorFlow says: {error.message.strip()[:500]}"
        ) from None


def _run_chief(context: Context, group: ProcessGroup) -> None:
    layers = layer_table(context.network, context.job.train)  # Refuses a wrong choice before any work.
    check_frozen(context.network, frozen_flags(context.network, context.job.train), context.export)
    group.embed()
    with ExitStack() as stack:
        board = None
        if context.job.train.tensorboard:
            board = stack.enter_context(open_board(checkpoints_of(context.task), context.dataset.classes))
            _show_samples(context, board)
        reporter = Reporter(context.job, board)
        stack.callback(reporter.close)
        results = []
        for phase in context.phases:
            results.append(_fit(context, group, phase, reporter))
            if not (phase.on_pictures or phase.is_last or group.uses_servers):
                context.task.gather(context.topology, "head", {})
        if context.fold is None:
            publish_classifier(context, group, results, layers, board)
        else:
            publish_fold(context, group, results, board)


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
    train, validation = context.splits.train, context.splits.validation
    if steps := context.job.train.validation.steps:
        validation = validation.first(steps * phase.validation_batch(context.job))
    readers = context.reader(phase, train), context.reader(phase, validation)
    if reporter and _is_solved(context, phase):
        head = context.model(phase)
        return solve_head(context.job, phase, head, readers, context.checkpoints(phase), reporter)
    if context.backbone_key and is_new(context.network.get_layer("head")):
        _standardise_head(context, phase, readers[0])
    engine, backbone = group.engine(phase), context.network.get_layer("backbone")
    before = backbone.get_weights() if phase.on_pictures else []
    shards = (
        own_shards([train, validation], engine.replicas, engine.local_replicas) if phase.on_pictures else []
    )
    with (
        context.staging.staged(shards, context.job.cluster.staging_mb << 20),
        deferred_signals(announce=context.topology.is_chief) as signalled,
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


def _is_solved(context: Context, phase: Phase) -> bool:
    if phase.on_pictures or uses_gradient_steps(context.job) or not is_new(context.model(phase)):
        return False
    begun = context.checkpoints(phase).latest()
    return not (begun and begun.optimizer_state)  # Format 1 trained every head in steps.


def _standardise_head(context: Context, phase: Phase, reader: Reader) -> None:
    head = context.network.get_layer("head")
    if phase.on_pictures:
        sample = context.reader(phase, reader.examples.first(_STANDARDISING_SAMPLE))
        backbone = ReplicatedForward(context.network.get_layer("backbone"))
        standardise(head, [backbone.outputs(sample, phase.validation_batch(context.job))])
    else:
        standardise(head, windows_of(reader))


def _show_samples(context: Context, board: Board) -> None:
    records = RecordReader(context.splits.train.first(SAMPLES), context.staging)
    (batch,) = decoding(context.decoder)(Loader(records, SAMPLES, context.job.train.seed).one_pass())
    labels = records.examples.rows["label"].take(batch.rows[0]).to_pylist()
    board.samples(batch.per_replica[0].inputs.numpy(), labels)
