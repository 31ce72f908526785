"""A training's row in TensorBoard's HParams tab: its name, and the settings that it ran with."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from imagepipeline.spec.train import OptimizerSettings
from imagepipeline.training.context import Context
from imagepipeline.training.plan import Phase
from imagepipeline.training.trained import PhaseResult

# TensorBoard can neither sort nor filter a column that has both numbers and text.
_WHEN_OFF = {
    "model.dropout": 0,
    "train.folds": 0,
    "train.input": "none",
    "train.step": "none",
    "train.optimizer.clip_norm": 0,
    "train.optimizer.weight_decay": 0,
}


def trial_id(context: Context) -> str:
    """Returns the row's name. TensorBoard averages the trainings that share one."""
    fold = "" if context.fold is None else f"/fold-{context.fold}"
    return f"{context.job.name}/{context.task.run.folder.name}{fold}"


def hparams_of(context: Context, results: Sequence[PhaseResult], *, mixed_precision: bool) -> dict[str, Any]:
    """Returns the settings by their keys, with the value that took the place of each one left out."""
    job = context.job
    sections = job.model_dump(mode="json", include={"image", "model", "train"}, exclude_none=True)
    filled_in = {
        "name": job.name,
        "run": context.task.run.folder.name,  # The table cuts a trial's name short.
        "pictures": context.dataset.summary.images,
        "model.backbone": job.model.backbone_name or "your own model",
        "train.fine_tune": job.train.fine_tune is not None,
        "train.mixed_precision": mixed_precision,
        "train.deterministic": False,
        "fold": "none" if context.fold is None else str(context.fold),
    }
    for phase, result in zip(context.phases, results, strict=True):
        if "penalty" in result.summary:  # It was solved for, with no optimizer or rate.
            continue
        filled_in.update(_flattened(_optimizer_defaults(job.train.optimizer), "train.optimizer."))
        prefix = "train.fine_tune." if phase.name == "fine_tune" else "train."
        filled_in.update(_flattened(_phase_defaults(phase, result), prefix))
    return _WHEN_OFF | filled_in | dict(_flattened(sections))


def _phase_defaults(phase: Phase, result: PhaseResult) -> dict[str, float]:
    steps_per_epoch = result.progress.epochs[0]["step"]
    steps = phase.total_steps(steps_per_epoch)
    return {"learning_rate": phase.peak_rate, "steps": steps, "epochs": math.ceil(steps / steps_per_epoch)}


def _optimizer_defaults(settings: OptimizerSettings) -> dict[str, Any]:
    from imagepipeline.training.step import optimizer_class

    parameters = inspect.signature(optimizer_class(settings)).parameters
    names = parameters.keys() & OptimizerSettings.model_fields.keys() - {"name"}
    return {name: parameters[name].default for name in names if parameters[name].default is not None}


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value)) or "none"
        else:
            yield prefix + name, "none" if value is None else value
