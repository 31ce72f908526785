"""Ranks the trials of one round, on the pictures that all of them were scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.metrics import Difference
from imagepipeline.comparing.trials import Trial
from imagepipeline.tasks import SINGLE_LABEL, LearningTask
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
    scores: dict[str, float]

    @property
    def score(self) -> float:
        """The one that ranks."""
        return self.difference.candidate

    @property
    def is_worse(self) -> bool:
        """Whether it is significantly below the best of its round."""
        return self.difference.high < 0


def ranked(trials: Sequence[Trial], task: LearningTask = SINGLE_LABEL) -> list[Standing]:
    """Returns the best first. Equals keep their order."""
    if not trials:
        return []
    shared = trials[0].results.select(["sha1", "label"])
    for trial in trials[1:]:
        shared = shared.join(trial.results, ["sha1", "label"], join_type="left semi")
    shared = shared.sort_by("sha1")
    if len(pc.unique(task.labelling.members(shared["label"]).names)) < 2:
        raise UserError(
            "The candidates cannot be ranked: they do not share two classes of held-out pictures that they "
            "label alike and that no warm start has seen. Compare candidates that have the same pictures."
        )
    if left_out := max(len(trial.results) for trial in trials) - len(shared):
        log.warning(
            "%d pictures do not count, since a candidate lacks them or labels them otherwise", left_out
        )
    results = [
        trial.results["result"].take(pc.index_in(shared["sha1"], trial.results["sha1"])) for trial in trials
    ]

    def difference(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> Difference:
        found = task.predictions.paired_difference(shared["label"], ours, theirs)
        assert found
        return found

    best = max(results, key=lambda own: round(difference(own, own).candidate, _DIGITS))
    standings = [
        Standing(
            trial,
            len(shared),
            difference(own, best),
            task.predictions.scores_of_results(shared["label"], own),
        )
        for trial, own in zip(trials, results, strict=True)
    ]
    return sorted(standings, key=lambda each: -round(each.score, _DIGITS))
