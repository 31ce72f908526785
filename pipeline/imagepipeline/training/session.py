"""What each process of the train task does, from its first line to the published model."""

from contextlib import ExitStack

import numpy as np
import tensorflow as tf

from imagepipeline.hooks import load_hook
from imagepipeline.launch import Task, Topology
from imagepipeline.model.head import is_new, standardise
from imagepipeline.training.board import SAMPLES, Board, open_board
from imagepipeline.training.context import Context
from imagepipeline.training.devices import claim_devices
from imagepipeline.training.evaluator import evaluate_checkpoints
from imagepipeline.training.feed import Feed
from imagepipeline.training.interruption import deferred_signals
from imagepipeline.training.layers import layer_table
from imagepipeline.training.loop import Fitted, Interrupted, Loop
from imagepipeline.training.plan import Phase, checkpoints_of
from imagepipeline.training.replicas import Forward, decoding
from imagepipeline.training.results import publish_classifier, publish_fold
from imagepipeline.training.sources import Records, Source, own_shards
from imagepipeline.training.team import Team
from imagepipeline.training.watch import Watch
from imagepipeline_data.errors import RetriableError

_STANDARDISING_SAMPLE = 512
_LOST_PEER = (tf.errors.UnavailableError, tf.errors.DeadlineExceededError, tf.errors.AbortedError)


def perform(task: Task, topology: Topology) -> None:
    devices = claim_devices(task.run.job, topology)
    context = Context(task, topology)
    if topology.role == "evaluator":
        evaluate_checkpoints(context)
        return
    for setting, reference in context.job.train.hooks.items():
        load_hook(context.job, setting, reference)
    team = Team(context, devices)
    try:
        if topology.is_chief:
            _lead(context, team)
        else:
            _follow(context, team)
    except _LOST_PEER as error:
        raise RetriableError(
            f"{topology.name} lost touch with another process, or waited for it beyond train.stall_seconds. "
            f"A retry resumes from the last checkpoint. TensorFlow says: {error.message.strip()[:500]}"
        ) from None


def _lead(context: Context, team: Team) -> None:
    layers = layer_table(context.network, context.job.train)  # Refuses a wrong choice before any work.
    team.embed()
    with ExitStack() as stack:
        board = None
        if context.job.train.tensorboard and context.fold is None:
            board = stack.enter_context(open_board(checkpoints_of(context.task), context.dataset.classes))
            _show_samples(context, board)
        watch = Watch(context.job, board)
        stack.callback(watch.close)
        fitted = []
        for phase in context.phases:
            fitted.append(_fit(context, team, phase, watch))
            if not (phase.on_pictures or phase.is_last or team.uses_servers):
                context.task.gather(context.topology, "head", {})
        if context.fold is None:
            publish_classifier(context, team, fitted, layers, board)
        else:
            publish_fold(context, team, fitted)


def _follow(context: Context, team: Team) -> None:
    if context.topology.role == "worker":
        team.embed()
    if not context.phases[-1].on_pictures:
        return
    for phase in [] if team.uses_servers else context.phases:
        if phase.on_pictures:
            _fit(context, team, phase, None)
        else:
            context.task.gather(context.topology, "head", {})
            checkpoint = context.checkpoints(phase).latest()
            if checkpoint is None:
                raise RetriableError("The head's checkpoint was removed while in use. Try again.")
            context.model(phase).set_weights(checkpoint.kept)
    team.stay()  # A process that leaves early breaks the others' connections.


def _fit(context: Context, team: Team, phase: Phase, watch: Watch | None) -> Fitted:
    train, validation = context.division.train, context.division.validation
    if steps := context.job.train.validation.steps:
        validation = validation.first(steps * phase.validation_batch(context.job))
    sources = context.source(phase, train), context.source(phase, validation)
    if context.backbone_key and is_new(context.network.get_layer("head")):
        _standardise_head(context, phase, sources[0])
    engine, backbone = team.engine(phase), context.network.get_layer("backbone")
    before = backbone.get_weights() if phase.on_pictures else []
    shards = own_shards([train, validation], engine.parts, engine.mine) if phase.on_pictures else []
    with (
        context.staging.staged(shards, context.job.cluster.staging_mb << 20),
        deferred_signals(announce=context.topology.is_chief) as signalled,
    ):
        try:
            fitted = Loop(context.job, phase, engine, sources, context.checkpoints(phase), watch).run(
                signalled
            )
        except Interrupted:
            if phase.on_pictures and not team.uses_servers:  # Nobody leaves before the chief has saved.
                context.task.gather(context.topology, "interrupted", {})
            raise
    if phase.on_pictures:
        context.network.set_weights(engine.learner.model.get_weights())
        if not all(map(np.array_equal, before, backbone.get_weights())):
            context.backbone_key = None
    return fitted


def _standardise_head(context: Context, phase: Phase, source: Source) -> None:
    head = context.network.get_layer("head")
    if phase.on_pictures:
        sample = context.source(phase, source.examples.first(_STANDARDISING_SAMPLE))
        backbone = Forward(context.network.get_layer("backbone"))
        standardise(head, [backbone.outputs(sample, phase.validation_batch(context.job))])
    else:
        count, size = len(source.examples), source.window_size
        standardise(head, (source.read(np.arange(at, min(at + size, count))) for at in range(0, count, size)))


def _show_samples(context: Context, board: Board) -> None:
    records = Records(context.division.train.first(SAMPLES), context.staging)
    (load,) = decoding(context.decoder)(Feed(records, SAMPLES, context.job.train.seed).one_pass())
    board.samples(load.parts[0].inputs.numpy(), load.parts[0].labels.numpy())
