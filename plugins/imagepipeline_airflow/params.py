"""The fields of the trigger forms. A field left empty leaves its setting to the job, or to the default."""

import json
from collections.abc import Mapping
from typing import Any, get_args

from airflow.sdk import Param

from imagepipeline.spec.cluster import ClusterSettings
from imagepipeline.spec.model import DEFAULT_BACKBONE
from imagepipeline_airflow.overrides import checked_override

_SETTINGS = {
    "name": "name",
    "folds": "train.folds",
    "backbone": "model.backbone",
    "size": "image.size",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "learning_rate": "train.learning_rate",
    "launcher": "cluster.launcher",
}


def required(title: str, description: str, kind: str = "string", **schema: Any) -> Param:
    not_empty: dict[str, Any] = {"minLength": 1} if kind == "string" else {}
    return Param(title=title, description=description, type=kind, **not_empty, **schema)


def optional(title: str, description: str, kind: str = "string", **schema: Any) -> Param:
    return Param(None, title=title, description=description, type=[kind, "null"], **schema)


def training_params() -> dict[str, Param]:
    section = "Training (optional)"
    return {
        "backbone": optional(
            "Backbone",
            f"A pretrained network by name. The default is {DEFAULT_BACKBONE}.",
            # A URL or a path could load somebody's code, so only a job file may give one.
            pattern=r"^[\w-]*$",
            examples=[DEFAULT_BACKBONE, "resnet18", "resnet50", "mobilenetv2"],
            section=section,
        ),
        "size": optional(
            "Picture size",
            "The side, in pixels, of the square that the model sees. Cost grows with its square.",
            "integer",
            minimum=8,
            maximum=2048,
            section=section,
        ),
        "epochs": optional(
            "Epochs", "The most passes over the training split.", "integer", minimum=1, section=section
        ),
        "batch_size": optional(
            "Batch size", "The pictures in one training step.", "integer", minimum=1, section=section
        ),
        "learning_rate": optional(
            "Learning rate", "The optimizer's step size.", "number", exclusiveMinimum=0, section=section
        ),
        **running_params(section),
    }


def running_params(section: str) -> dict[str, Param]:
    launchers = [
        name for name in get_args(ClusterSettings.model_fields["launcher"].annotation) if name != "manual"
    ]
    return {
        "launcher": optional(
            "Launcher",
            "Where the work runs. The default is local: on the Airflow worker.",
            enum=[None, *launchers],
            values_display={"null": "As the job says"},
            section=section,
        ),
        "overrides": optional(
            "Overrides",
            "Other settings, one KEY=VALUE a line, such as promote.min_balanced_accuracy=0.9. "
            "Those that run code or redirect traffic are refused.",
            "array",
            items={"type": "string"},
            section=section,
        ),
    }


def overrides_from(params: Mapping[str, Any]) -> list[str]:
    """What the fields that were filled in say, as `--set` takes it."""
    fields = [
        f"{key}={json.dumps(params[field], ensure_ascii=False)}"
        for field, key in _SETTINGS.items()
        if params.get(field) not in (None, "")
    ]
    return fields + [checked_override(line) for line in params.get("overrides") or () if line.strip()]
