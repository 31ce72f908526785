"""Which settings a trigger may override.

Whoever can trigger a DAG may not be trusted to run code on its hosts or to send its traffic elsewhere.
So a setting that is not listed here is refused, and one is listed only if everything below it is safe.
"""

import re

from imagepipeline_data.errors import UserError, did_you_mean

_SECTIONS = {
    "source": "percent rename",
    "source.commons": "depth exclude hidden cap licences overlap",
    "image": "size resize grayscale range",
    "preprocess": "max_rejected duplicates shard_size workers",
    "model": "pretrained dropout mean scale",
    "train": "epochs steps min_epochs min_steps patience batch_size batch_per_worker learning_rate schedule "
    "warmup_steps fine_tune freeze_layers layers optimizer loss metrics monitor keep balance_classes augment "
    "validation seed folds checkpoints fresh_start device mixed_precision threads "
    "log_every_steps tensorboard",
    "cluster": "strategy spares communication queue",
    **{
        f"cluster.{role}": "instances memory vcores gpus node_label"
        for role in ("chief", "worker", "ps", "evaluator")
    },
    "cluster.preprocess": "instances memory vcores node_label queue",
    "promote": "min_balanced_accuracy min_recall min_class_recall min_test_pictures margin test_sets "
    "min_class_test_pictures max_changed retired detector override",
}
ALLOWED = tuple(f"{section}.{key}" for section, keys in _SECTIONS.items() for key in keys.split())

_NAME_OR_HOOK = ("train.loss", "train.metrics")
_NAMES = re.compile(
    r"""[\w ,'"\[\]]*"""
)  # Without a backslash, YAML has no way to spell the colon of a hook.
_OVERRIDE = re.compile(r"\s*([\w.-]+)\s*=(.*)", re.DOTALL)


def checked_override(line: str) -> str:
    """A `KEY=VALUE` line from a trigger, as `--set` takes it."""
    found = _OVERRIDE.fullmatch(line)
    if not found:
        raise UserError(f'overrides: "{line}" is not KEY=VALUE, as in train.seed=1.')
    key, value = found[1], found[2].strip()
    if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in ALLOWED):
        raise UserError(f'overrides: a trigger cannot set "{key}". {_way_out(key)}')
    if key.startswith(_NAME_OR_HOOK) and not _NAMES.fullmatch(value):
        raise UserError(
            f'overrides: a trigger can set {key} to built-in names, not to "{value}". '
            "A function of your own belongs in a job file."
        )
    return f"{key}={value}"


def _way_out(key: str) -> str:
    section, _, last = key.rpartition(".")
    if key in _SECTIONS:
        return f"Set its keys one by one, as in {key}.{_SECTIONS[key].split()[0]}=VALUE."
    hint = did_you_mean(last, _SECTIONS[section].split()) if section in _SECTIONS else ""
    return f"Only a job file can set what runs code or redirects traffic. {hint}".strip()
