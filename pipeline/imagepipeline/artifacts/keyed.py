"""The settings that each key hashes.

They are listed, so that a new setting changes no key: a changed key retrains every model, and lifts the bar
that a rollback put on its inputs. To hash a new setting, list it here and give its field
`exclude_if=<it has its default>`. Tests pin the default job's keys, and ask about each unlisted setting.
"""

from typing import Any

from pydantic import BaseModel

Fields = dict[str, Any]
"""Maps a setting to True, and a section to its own fields, as pydantic's `include` does."""


def _fields(*names: str, **sections: Fields) -> Fields:
    return dict.fromkeys(names, True) | sections


_PHASE = (
    *("epochs", "steps", "min_epochs", "min_steps", "patience"),
    *("batch_size", "learning_rate", "schedule", "warmup_steps"),
)
_FLOORS = (
    *("min_balanced_accuracy", "min_recall", "min_class_recall"),
    *("min_test_pictures", "min_class_test_pictures"),
)

MODEL = _fields("factory", "pretrained", "dropout", "mean", "scale")
"""The others name files, which count by their content, or a backbone."""
TRAIN = _fields(
    *_PHASE,
    *("freeze_layers", "layers", "batch_per_worker", "loss", "metrics", "monitor", "keep", "balance_classes"),
    *("input", "step", "seed", "max_pictures", "device", "deterministic", "mixed_precision"),
    fine_tune=_fields(*_PHASE, "batch_norm"),
    optimizer=_fields(
        *("name", "weight_decay", "clip_norm", "momentum", "nesterov", "beta_1", "beta_2", "epsilon"),
        *("amsgrad", "rho", "centered", "other"),
    ),
    augment=_fields("crop", "flip", "colour"),
    validation=_fields("batch_size", "steps"),
)
DETECTOR = _fields("label", "precision", "prevalence")
"""What chooses a detector's threshold."""
PROMOTE = _fields(
    *_FLOORS,
    *("margin", "max_changed", "retired", "unknown"),
    test_sets={"__all__": _fields(*_FLOORS)},
    detector=DETECTOR | _fields("required"),
    detectors={"__all__": DETECTOR | _fields("required")},
)


def listed(settings: BaseModel, fields: Fields, *, with_defaults: bool = True) -> dict[str, Any]:
    return settings.model_dump(include=fields, exclude_defaults=not with_defaults)
