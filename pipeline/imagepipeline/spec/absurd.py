"""Numbers that a setting's type allows and nobody can mean, such as a learning rate of 14.

They are refused when a job is loaded, and not by its types, so that a stored job opens as it was written.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from imagepipeline.spec.cluster import ROLES
from imagepipeline.spec.job import Job

_PHASES = ("train", "train.fine_tune")
_MOST = {
    **{f"{phase}.{key}": 1_000_000 for phase in _PHASES for key in ("epochs", "batch_size")},
    "train.validation.batch_size": 1_000_000,
    "train.folds": 100,
    "preprocess.workers": 4096,
    **{f"cluster.{role}.instances": 10_000 for role in (*ROLES, "preprocess")},
}
_LOWEST_RATE = 1e-12


def absurd_settings(job: Job) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each setting that is out of all proportion, and what to say about it."""
    for key, problem in _problems(job):
        yield tuple(key.split(".")), f"{key}: {problem}"


def _problems(job: Job) -> Iterator[tuple[str, str]]:
    for key, most in _MOST.items():
        if (_value_of(job, key) or 0) > most:
            yield key, f"{_value_of(job, key):,} is too many. Give at most {most:,}."
    # An adaptive optimizer moves each weight by about the rate. SGD's step also scales with the gradient,
    # and linear probes are trained at 30.
    optimizer = job.train.optimizer.name
    highest = 100 if optimizer == "sgd" else 1
    for key in (f"{phase}.learning_rate" for phase in _PHASES):
        rate = _value_of(job, key)
        if rate and rate > highest:
            yield key, f"{rate:g} is too high for {optimizer}. Give at most {highest}, such as 0.001."
        elif rate and rate < _LOWEST_RATE:
            yield key, f"{rate:g} is too low to change a weight. Give a rate such as 0.001."


def _value_of(job: Job, key: str) -> Any:
    """Returns None inside a section that is turned off."""
    return reduce(lambda section, name: section and getattr(section, name), key.split("."), job)
