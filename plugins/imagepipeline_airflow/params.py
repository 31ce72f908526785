"""The fields of the trigger forms. A field left empty leaves its setting to the job, or to the default."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from imagepipeline.spec.cluster import ClusterSettings
from imagepipeline.spec.model import DEFAULT_BACKBONE
from imagepipeline_airflow.compat import Param, number_as_text, optional_choice, optional_section
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.overrides import checked_override, is_allowed
from imagepipeline_data.errors import UserError

_SETTINGS = {
    "name": "name",
    "task": "task",
    "folds": "train.folds",
    "backbone": "model.backbone",
    "size": "image.size",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "learning_rate": "train.learning_rate",
    "launcher": "cluster.launcher",
}
_EXAMPLES = {
    "folds": ("5", "10"),
    "size": ("154", "224"),
    "epochs": ("10", "30"),
    "batch_size": ("32", "64"),
    "learning_rate": ("0.001", "1e-4"),
    "depth": ("1", "2"),
    "cap": ("500", "2000"),
    "version": ("1", "2"),
}
"""The fields that hold a number. All but the learning rate hold a whole one."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[\w -]*")
_CREDIT = re.compile(r"\(From --set ([\w.-]+)\)$", re.MULTILINE)
_DOTTED = re.compile(r"\b[a-z_]+(?:\.[a-z_]+)+")
_NAMES_ITS_FIELD = re.compile(r"^overrides: |\(From the field ")
_FLAGS = {
    r"^(Error: )?--set (?=[\w.-]+[:,] )": r"\1overrides: ",
    r"^(Error: )?--out ": r"\1Output file: ",
    r"Give --store hdfs://\.\.\., or set IMAGEPIPELINE_STORE": "Set IMAGEPIPELINE_STORE to an hdfs:// URI",
    r"Dots are for --set": "Dots are for Overrides",
}


def required(title: str, description: str, **schema: Any) -> Param:
    return Param(title=title, description=description, type="string", minLength=1, **schema)


def optional(title: str, description: str, kind: str = "string", **schema: Any) -> Param:
    return Param(None, title=title, description=description, type=[kind, "null"], **schema)


def number(field: str, description: str, default: int | None = None, **schema: Any) -> dict[str, Param]:
    """Returns a field that takes a number, or the text of one. `number_in` reads it."""
    kinds = ["integer" if _is_whole(field) else "number", *(["null"] if default is None else [])]
    schema = {"title": _title(field)} | number_as_text(kinds, _EXAMPLES[field]) | schema
    return {field: Param(default, description=description, **schema)}


def number_in(params: Mapping[str, Any], field: str) -> Any:
    """Returns the field's number, or None if it is empty."""
    text = "" if params.get(field) is None else str(params[field]).strip()
    if not text:
        return None
    value = float(text) if _NUMBER.fullmatch(text) else math.nan
    if math.isfinite(value) and (value.is_integer() or not _is_whole(field)):
        return int(value) if _is_whole(field) else value
    kind = "a whole number" if _is_whole(field) else "a number"
    raise UserError(
        f'{_title(field)}: "{text}" is not {kind}. Write it as in {" or ".join(_EXAMPLES[field])}.'
    )


def task_param() -> dict[str, Param]:
    description = "With multi_label, a picture may have several labels, or none. The default is one class."
    return {
        "task": optional(
            "Task", description, **optional_choice(["single_label", "multi_label"], "As the job says")
        )
    }


def training_params() -> dict[str, Param]:
    section = optional_section("Training")
    return {
        "backbone": optional(
            "Backbone",
            f"A pretrained network by name. The default is {DEFAULT_BACKBONE}.",
            examples=[DEFAULT_BACKBONE, "resnet18", "resnet50", "mobilenetv2"],
            section=section,
        ),
        **number(
            "size",
            "The side, in pixels, of the square that the model sees. Cost grows with its square.",
            minimum=8,
            maximum=2048,
            section=section,
        ),
        **number("epochs", "The most passes over the training split.", minimum=1, section=section),
        **number("batch_size", "The pictures in one training step.", minimum=1, section=section),
        **number(
            "learning_rate",
            "The optimizer's step size, such as 0.001 or 1e-4.",
            exclusiveMinimum=0,
            section=section,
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
            section=section,
            **optional_choice(launchers, "As the job says"),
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


def overrides_from(params: Mapping[str, Any], mistakes: Mistakes) -> list[str]:
    """Returns what the fields that were filled in rightly say, as `--set` takes it."""
    overrides = []
    for field, key in _SETTINGS.items():
        with mistakes.noted():
            if (value := _value_in(params, field)) is not None:
                overrides.append(f"{key}={json.dumps(value, ensure_ascii=False)}")
    for line in filter(str.strip, params.get("overrides") or ()):
        with mistakes.noted():
            overrides.append(checked_override(line))
    return overrides


def where_to_set(advice: str) -> list[str]:
    """Returns a sentence on how the form sets the settings that this text advises, if it can set any."""
    lines = [line for line in advice.splitlines() if not _NAMES_ITS_FIELD.search(line)]
    keys = [key for key in dict.fromkeys(_DOTTED.findall(" ".join(lines))) if is_allowed(key)]
    if not keys:
        return []
    settings = " or ".join(f"`{key}=VALUE`" for key in keys)
    return [
        f"To set {'one' if keys[1:] else 'it'} for one run, put {settings} in the form's Overrides field."
    ]


def _value_in(params: Mapping[str, Any], field: str) -> Any:
    if field in _EXAMPLES:
        return number_in(params, field)
    text = (params.get(field) or "").strip()
    if field == "backbone" and not _PLAIN_NAME.fullmatch(text):
        raise UserError(
            f'Backbone: "{text}" is not a plain name, such as resnet18. An address or a path could load '
            "somebody's code, so only a job file may give one."
        )
    return text or None


def in_form_words(message: str, overrides: Sequence[str] = ()) -> str:
    """Returns a command's message with the form's fields in place of the command line's flags."""
    typed = {line.partition("=")[0].strip() for line in overrides}
    titles = {key: _title(field) for field, key in _SETTINGS.items() if key not in typed}
    message = _CREDIT.sub(lambda found: f"(From the field {titles.get(found[1], 'Overrides')})", message)
    for flag, words in _FLAGS.items():
        message = re.sub(flag, words, message)
    return message


def _is_whole(field: str) -> bool:
    return field != "learning_rate"


def _title(field: str) -> str:
    return {"name": "Model name", "size": "Picture size"}.get(field, field.replace("_", " ").capitalize())
