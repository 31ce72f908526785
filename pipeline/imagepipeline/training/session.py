"""Runs one process of the train task. A head that is solved for, on a named backbone, needs no TensorFlow."""

import numpy as np

from imagepipeline.artifacts.backbones import LayerRow, backbone_summary
from imagepipeline.hooks import load_hook
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.model.head import LOGITS
from imagepipeline.runtime.hardware import devices_for
from imagepipeline.training.board import SAMPLES
from imagepipeline.training.context import Context
from imagepipeline.training.readers import RecordReader, windows_of
from imagepipeline.training.reporting import layer_table, reporting
from imagepipeline.training.results import publish
from imagepipeline.training.solving import solve_head
from imagepipeline.training.trained import Processes, Trained
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.records import decode_example


def perform(task: LaunchSpec, topology: Topology) -> None:
    context, job = Context(task, topology), task.run.job
    is_solved = job.model.backbone_name is not None and all(map(context.is_solved, context.phases))
    devices = devices_for(job, topology, is_converted=is_solved and context.converted is not None)
    for setting, reference in job.train.hooks.items():
        load_hook(job, setting, reference)
    if not is_solved:
        from imagepipeline.training.stepping import train_with_keras

        train_with_keras(context, devices)
    elif topology.is_chief:
        _solve(context, context.embed(devices))
    elif topology.role == "worker":
        context.embed(devices)


def _solve(context: Context, processes: Processes) -> None:
    [phase] = context.phases
    with reporting(context.job, context.checkpoints_folder, context.dataset.classes) as reporter:
        if reporter.board:
            shown = RecordReader(context.splits.train.first(SAMPLES), context.staging)
            files = (decode_example(each)["image/encoded"][0] for rows in windows_of(shown) for each in rows)
            reporter.board.samples(
                np.stack(list(map(pixels, files))), shown.examples.rows["label"].to_pylist()
            )
        head, result = solve_head(context, phase, reporter)
        frozen = backbone_summary(context.store, str(context.exported.backbone_key)).layers
        logits = LayerRow(LOGITS, "Dense", head.kernel.size + head.bias.size)
        trained = Trained(
            [result],
            processes,
            layer_table([*frozen, logits], [*[False] * len(frozen), True]),
            logits=lambda examples: np.concatenate(
                [np.empty((0, len(head.bias)), np.float32), *map(head.logits, context.features(examples))]
            ),
            features=context.features,
            head_weights=list(head),
        )
        publish(context, trained, reporter.board)
