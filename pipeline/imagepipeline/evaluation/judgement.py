"""Puts the gate's checks together into what should become of a candidate, given the model's history."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import Comparison, Metrics
from imagepipeline.evaluation.detector import check_detector
from imagepipeline.evaluation.gate import Check, check_floors, check_versions, next_baselines
from imagepipeline.evaluation.identity import Match
from imagepipeline.spec.promote import PromoteSettings


@dataclass(frozen=True)
class Judgement:
    outcome: Literal["promoted", "rejected", "outdated", "unchanged"]
    checks: tuple[Check, ...]
    version: int | None = None
    baselines: tuple[int, ...] = ()
    override: str | None = None

    @property
    def reasons(self) -> tuple[str, ...]:
        """A candidate that lost is told what it failed, without the list of what it passed."""
        return tuple(
            check.reason for check in self.checks if self.outcome == "promoted" or check.result != "passed"
        )


def judge_by_history(
    history: History, match: Match | None, as_of: datetime, metrics: Metrics, settings: PromoteSettings
) -> Judgement | None:
    """The cases that need no comparison, and that no override changes. None for all others."""
    if (current := history.current) is None:
        return None
    own = tuple(_own_checks(metrics, settings))
    if match and match.how == "current":
        reason = f"Nothing is new: this model is version {current}, which stays current."
        return Judgement("unchanged", (Check("noted", reason), *own), current)
    if history.is_older_than(current, as_of):
        fresh = history.fresh_as_of[current]
        reason = (
            f"Its data is older than that of version {current}, which it therefore cannot replace: "
            f"{as_of:%Y-%m-%d %H:%M:%S %Z} against {fresh:%Y-%m-%d %H:%M:%S %Z}."
        )
        return Judgement("outdated", (Check("barred", reason), *own))
    if match:
        what = "is" if match.how == "same weights" else "was trained on the same pictures and settings as"
        reason = (
            f"This model {what} version {match.version}, which was rolled back. "
            f"To have it again, use `imagepipeline models rollback` with `--to {match.version}`."
        )
        return Judgement("rejected", (Check("barred", reason), *own))
    return None


def judge_by_scores(
    history: History, comparisons: Mapping[int, Comparison], metrics: Metrics, settings: PromoteSettings
) -> Judgement:
    checks = list(_own_checks(metrics, settings))
    if history.current is None:
        checks.append(Check("passed", "There is no earlier version to hold it against."))
    else:
        checks += check_versions(comparisons, history.current, history.baselines, settings.margin)
    number = len(history.promotions) + 1
    if not any(check.stops for check in checks):
        return Judgement(
            "promoted", tuple(checks), number, next_baselines(number, comparisons, history.baselines)
        )
    if settings.override and not any(check.result == "barred" for check in checks):
        checks.insert(
            0, Check("noted", f"It failed the gate and is promoted by override: {settings.override}")
        )
        # The old baseline would turn away this version's successors for the very loss that was accepted.
        return Judgement("promoted", tuple(checks), number, (number,), settings.override)
    return Judgement("rejected", tuple(checks))


def _own_checks(metrics: Metrics, settings: PromoteSettings) -> Iterator[Check]:
    test, unseen = metrics.test, metrics.unseen
    if unseen:
        yield Check(
            "noted",
            f"The gate leaves out {test.pictures - unseen.pictures:,} of the {test.pictures:,} test "
            "pictures, because the model or one it was started from has seen them or near-copies of them.",
        )
    yield from check_floors(unseen or test, settings)
    for name, floors in settings.test_sets.items():
        yield from check_floors(metrics.test_sets[name], floors, name)
    if settings.detector and metrics.detector:
        yield check_detector(metrics.detector, settings.detector)
