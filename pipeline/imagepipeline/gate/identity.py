"""Recognises a candidate that is the current version already, or one that a rollback has barred."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.history import History, Verdict
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.trainings import TrainingKeys
from imagepipeline.artifacts.versions import Version
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage.damage import Damaged

Likeness = Literal["current", "same weights", "same inputs"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CandidateIdentity:
    run: Run
    classifier: Classifier
    decision: Decision
    keys: TrainingKeys

    @property
    def model_key(self) -> str:
        return key_of(self.classifier.key, self.decision.key)

    @cached_property
    def weights(self) -> str:
        return self.classifier.weights_key()

    def has_key_of(self, verdict: Verdict) -> bool:
        return verdict.model_key in (self.model_key, key_of(self.keys.format_1(), self.decision.key))

    def has_weights_of(self, verdict: Verdict, version: Version) -> bool:
        return self.weights == (verdict.weights or version.weights_key())

    def has_inputs_of(self, verdict: Verdict, version: Version) -> bool:
        return self.keys.has_inputs_of(version, verdict.inputs)


class Match(NamedTuple):
    version: int
    how: Likeness
    """Unless this is `current`, the version is one that was rolled back."""


def recognise(candidate: CandidateIdentity, registry: Registry, history: History) -> Match | None:
    if history.current is None:
        return None
    current = registry.version_in(history)
    is_replaceable = history.may_override(candidate.run.job.promote.override) and current.damage()
    if not is_replaceable and _is_version(candidate, history.promotions[current.number], current):
        current.check(quick=True)  # Or a run would call a model fine that cannot be loaded.
        return Match(current.number, "current")
    for number in sorted(history.rolled_back):
        if candidate.has_key_of(history.promotions[number]):
            return Match(number, "same weights")
    barred = (_match(candidate, registry, history, number) for number in sorted(history.rolled_back))
    if not (match := next(filter(None, barred), None)):
        return None
    # Versions can differ by their threshold alone. Rolling one back does not condemn the other's weights.
    standing = (number for number in history.lineage(history.current) if number not in history.rolled_back)
    twins = (_match(candidate, registry, history, number) for number in standing)
    return None if any(twin and twin.how == "same weights" for twin in twins) else match


def _is_version(candidate: CandidateIdentity, verdict: Verdict, version: Version) -> bool:
    if candidate.has_key_of(verdict):
        return True
    return (
        candidate.decision.key == version.decision.key
        and candidate.classifier.recipe.key == version.classifier.recipe.key
        and candidate.classifier.temperature == version.classifier.temperature
        and candidate.has_weights_of(verdict, version)
    )


def _match(candidate: CandidateIdentity, registry: Registry, history: History, number: int) -> Match | None:
    verdict, version = history.promotions[number], registry.version_in(history, number)
    tests: dict[Likeness, Callable[[Verdict, Version], bool]] = {
        "same weights": candidate.has_weights_of,
        "same inputs": candidate.has_inputs_of,
    }
    for how, has in tests.items():
        try:
            if has(verdict, version):
                return Match(number, how)
        except Damaged as damage:
            if not damage.file.is_within(version.folder):
                raise
            log.warning("The candidate cannot be compared in full with version %d. %s", number, damage)
    return None
