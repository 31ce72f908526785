"""Which settings a trigger may override.

Whoever can trigger a DAG may not be trusted to run code on its hosts or to send its traffic elsewhere.
So a setting that is not listed here is refused, and one is listed only if everything below it is safe.
"""

import difflib
import re

from imagepipeline.spec import Job
from imagepipeline.spec.layers import dotted_keys
from imagepipeline_data.errors import UserError

_SECTIONS = {
    "source": "percent rename separator",
    "source.commons": "depth exclude hidden cap licences overlap",
    "image": "size resize grayscale range",
    "preprocess": "max_rejected keep_blanks duplicates shard_size workers",
    "model": "pretrained dropout mean scale precision",
    "train": "epochs steps min_epochs min_steps patience batch_size batch_per_worker learning_rate schedule "
    "warmup_steps fine_tune freeze_layers layers optimizer loss metrics monitor keep balance_classes augment "
    "validation seed folds checkpoints fresh_start device mixed_precision threads "
    "log_every_steps tensorboard deterministic max_pictures",
    "cluster": "strategy spares communication queue",
    **{
        f"cluster.{role}": "instances memory vcores gpus node_label"
        for role in ("chief", "worker", "ps", "evaluator")
    },
    "cluster.preprocess": "instances memory vcores node_label queue",
    "promote": "min_balanced_accuracy min_recall min_class_recall min_test_pictures margin test_sets "
    "min_class_test_pictures max_changed retired detector detectors unknown override",
}
ALLOWED = ("task", *(f"{section}.{key}" for section, keys in _SECTIONS.items() for key in keys.split()))

_NAME_OR_HOOK = ("train.loss", "train.metrics")
_NAMES = re.compile(
    r"""[\w ,'"\[\]]*"""
)  # Without a backslash, YAML has no way to spell the colon of a hook.
_OVERRIDE = re.compile(r"\s*([\w.-]+)\s*=(.*)", re.DOTALL)


def is_allowed(key: str) -> bool:
    return any(key == allowed or key.startswith(f"{allowed}.") for allowed in ALLOWED)


def checked_override(line: str) -> str:
    """A `KEY=VALUE` line from a trigger, as `--set` takes it."""
    found = _OVERRIDE.fullmatch(line)
    if not found:
        raise UserError(f'overrides: "{line}" is not KEY=VALUE, as in train.seed=1.')
    key, value = found[1], found[2].strip()
    if not is_allowed(key):
        raise UserError(f"overrides: {_refusal(key)}")
    if key.startswith(_NAME_OR_HOOK) and not _NAMES.fullmatch(value):
        raise UserError(
            f'overrides: a trigger can set {key} to built-in names, not to "{value}". '
            "A function of your own belongs in a job file."
        )
    return f"{key}={value}"


def _refusal(key: str) -> str:
    if key in _SECTIONS:
        example = f"{key}.{_SECTIONS[key].split()[0]}=VALUE"
        return f'a trigger cannot set "{key}". Set its keys one by one, as in {example}.'
    settings = dict(dotted_keys(Job))
    if key in settings or any(key.startswith(f"{each}.") for each, is_open in settings.items() if is_open):
        return f'a trigger cannot set "{key}". Only a job file can set it.'
    in_a_section = [each for each in ALLOWED if each.endswith(f".{key.rpartition('.')[2]}")]
    nearest = difflib.get_close_matches(key, in_a_section, n=1, cutoff=0) or difflib.get_close_matches(
        key, settings, n=1
    )
    hint = f"Did you mean {nearest[0]}?" if nearest else "Write a key with its section, as in train.seed=1."
    return f'there is no setting "{key}". {hint}'
