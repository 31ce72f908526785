"""Ranks the trials of one round, on the pictures that all of them were scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from imagepipeline.artifacts.metrics import Difference
from imagepipeline.comparing.trials import Trial
from imagepipeline.evaluation.comparison import paired_difference
from imagepipeline_data.errors import UserError

_DIGITS = 9
"""Scores that differ only by rounding are equal."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Standing:
    trial: Trial
    scored: int
    """How many pictures the round was ranked on."""
    difference: Difference
    """Against the best of its round."""

    @property
    def balanced_accuracy(self) -> float:
        return self.difference.candidate

    @property
    def is_worse(self) -> bool:
        """Whether it is significantly below the best of its round."""
        return self.difference.high < 0


def ranked(trials: Sequence[Trial]) -> list[Standing]:
    """Returns the best first. Equals keep their order."""
    if not trials:
        return []
    shared = trials[0].answers.select(["sha1", "label"])
    for trial in trials[1:]:
        shared = shared.join(trial.answers, ["sha1", "label"], join_type="left semi")
    shared = shared.sort_by("sha1")
    if len(pc.unique(shared["label"])) < 2:
        raise UserError(
            "The candidates cannot be ranked: they do not share two classes of validation pictures that they "
            "label alike and that no warm start has seen. Compare candidates that have the same pictures."
        )
    if left_out := max(len(trial.answers) for trial in trials) - len(shared):
        log.warning(
            "%d pictures do not count, since a candidate lacks them or labels them otherwise", left_out
        )
    truth = pc.index_in(shared["label"], pc.unique(shared["label"])).to_numpy()
    rights = [
        trial.answers["right"].take(pc.index_in(shared["sha1"], trial.answers["sha1"])).to_numpy()
        for trial in trials
    ]

    def difference(right: np.ndarray, other: np.ndarray) -> Difference:
        found = paired_difference(truth, right, other)
        assert found
        return found

    best = max(rights, key=lambda right: round(difference(right, right).candidate, _DIGITS))
    standings = [
        Standing(trial, len(shared), difference(right, best))
        for trial, right in zip(trials, rights, strict=True)
    ]
    return sorted(standings, key=lambda each: -round(each.balanced_accuracy, _DIGITS))
