"""Puts the gate's checks together into what should become of a candidate, given the model's history."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import ClassChange, Comparison, Metrics
from imagepipeline.gate.changes import check_changes
from imagepipeline.gate.checks import Check
from imagepipeline.gate.detector import check_detector
from imagepipeline.gate.floors import check_chance, check_floors, check_found
from imagepipeline.gate.identity import Match
from imagepipeline.gate.shortcuts import described
from imagepipeline.gate.versions import Standard
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline_data.errors import counted, some_of

_FINE_TUNING_UNDONE = (
    "Fine-tuning was undone: no epoch of it beat the model that it started from on validation, so this is "
    "that model. Try another train.fine_tune.learning_rate, or save the time by leaving it out."
)
_MAY_KNOW_TEST_PICTURES = (
    "Its scores may be too high: it descends from a warm start that does not list the pictures that it "
    "trained on, so it may have seen the test pictures. Such a model does not become a baseline."
)


@dataclass(frozen=True)
class Evidence:
    """All that is known about a candidate."""

    classes: Sequence[str]
    metrics: Metrics
    notes: Sequence[str] = ()
    """What ingest and preprocessing had to say about the pictures."""
    undid_fine_tuning: bool = False
    may_know_test_pictures: bool = False
    comparisons: Mapping[int, Comparison] = field(default_factory=dict)
    changes: Sequence[ClassChange] = ()
    """Since the current version's dataset."""
    held_back: Mapping[str, int] = field(default_factory=dict)
    """How many new pictures were kept out of its dataset, by their label."""
    repaired: Collection[int] = ()
    """The versions that it repairs."""
    waived_by: int | None = None
    """The version that has used up `max_changed: 1`, if it has been left on since."""


@dataclass(frozen=True)
class Judgement:
    outcome: Literal["promoted", "rejected", "outdated", "unchanged"]
    summary: str
    """One plain sentence, after one about any shortcut."""
    checks: tuple[Check, ...]
    version: int | None = None
    baseline: int | None = None
    override: str | None = None

    @property
    def reasons(self) -> tuple[str, ...]:
        """The summary, then what failed. A candidate that lost is spared the list of what it passed."""
        checks = sorted(self.checks, key=lambda check: not check.stops)
        told = (check for check in checks if self.outcome == "promoted" or check.result != "passed")
        return (self.summary, *(f"{check.reason} {check.advice}".strip() for check in told))


def judge_by_history(
    history: History, match: Match | None, as_of: datetime, evidence: Evidence, settings: PromoteSettings
) -> Judgement | None:
    """The cases that need no comparison, and that no override changes. None for all others."""
    if (current := history.current) is None:
        return None
    own = tuple(_own_checks(evidence, settings, known=evidence.classes))
    if match and match.how == "current":
        news = "Nothing is new but what was held back" if evidence.held_back else "Nothing is new"
        summary = f"{news}: this model is version {current}, which stays current."
        return Judgement("unchanged", summary, own, current)
    if history.is_older_than(current, as_of):
        fresh = history.fresh_as_of[current]
        reason = (
            f"Its data is older than that of version {current}, which it therefore cannot replace: "
            f"{as_of:%Y-%m-%d %H:%M:%S %Z} against {fresh:%Y-%m-%d %H:%M:%S %Z}."
        )
        checks = (Check("barred", reason, "its data is older"), *own)
        return replace(_refusal(checks, history, settings), outcome="outdated")
    if match:
        what = "is" if match.how == "same weights" else "was trained on the same pictures and settings as"
        bar = Check(
            "barred",
            f"This model {what} version {match.version}, which was rolled back.",
            "it repeats a version that was rolled back",
            f"To have it again, use `imagepipeline models rollback` with `--to {match.version}`.",
        )
        return _refusal((bar, *own), history, settings)
    return None


def judge_by_scores(history: History, evidence: Evidence, settings: PromoteSettings) -> Judgement:
    current, number = history.current, len(history.promotions) + 1
    measure = evidence.metrics.published.measure
    standards = {each: _standard(each, history, evidence) for each in reversed(history.references)}
    versions = [standard.check(settings.margin, measure) for standard in standards.values()]
    # Where the data has gone wrong, that is the news: the scores only follow from it.
    data = [*_data_checks(evidence, current, settings)] if current else []
    known = {each.label for each in evidence.changes if each.known}
    checks = (*data, *_own_checks(evidence, settings, known), *versions)
    if not any(check.stops for check in checks):
        first = f"it is the first, with a {measure} of {evidence.metrics.test.score} on the test split"
        summary = f"The model was promoted as version {number}: {versions[0].gist if versions else first}."
        is_superseded = history.baseline is None or standards[history.baseline].is_superseded
        baseline = number if is_superseded and not evidence.may_know_test_pictures else history.baseline
        return Judgement("promoted", summary, checks, number, baseline)
    if history.may_override(settings.override) and not any(check.result == "barred" for check in checks):
        summary = f"The model was promoted as version {number} by override, although {_gist(checks)}."
        note = Check("noted", f"It failed the gate and is promoted by override: {settings.override}")
        # The old baseline would turn away this version's successors for the very loss that was accepted.
        baseline = None if evidence.may_know_test_pictures else number
        return Judgement(
            "promoted", summary, (note, *_overridden(checks)), number, baseline, settings.override
        )
    return _refusal(checks, history, settings)


def with_shortcuts(judgement: Judgement, metrics: Metrics) -> Judgement:
    """Puts them first, in the summary, since that is all that a log or a notification shows."""
    if not metrics.shortcuts:
        return judgement
    warning, figures = described(metrics.shortcuts)
    checks = Check("noted", figures), *judgement.checks
    return replace(judgement, summary=f"{warning} {judgement.summary}", checks=checks)


def _standard(number: int, history: History, evidence: Evidence) -> Standard:
    roles = {"the baseline": history.baseline, "current": history.current}
    role = " and ".join(name for name, holder in roles.items() if holder == number)
    return Standard(number, role, evidence.comparisons[number], number in evidence.repaired)


def _refusal(checks: Sequence[Check], history: History, settings: PromoteSettings) -> Judgement:
    stays = f", so version {history.current} stays current" if history.current else ""
    summary = f"The model was not promoted: {_gist(checks)}{stays}."
    if history.may_override(settings.override):
        return Judgement("rejected", summary, _overridden(checks))
    if settings.override:
        spent = Check(
            "noted",
            f'promote.override was ignored: the reason "{settings.override}" has already promoted version '
            f"{history.promoted_by(settings.override)}, and one reason overrides once.",
            advice="Remove it, or give a new reason.",
        )
        checks = (spent, *checks)
    return Judgement("rejected", summary, tuple(checks))


def _gist(checks: Iterable[Check]) -> str:
    """Gives the first check that no override would lift, or else the first that failed."""
    return min((check for check in checks if check.stops), key=lambda check: check.result != "barred").gist


def _overridden(checks: Iterable[Check]) -> tuple[Check, ...]:
    return tuple(replace(check, advice="") if check.result == "failed" else check for check in checks)


def _data_checks(evidence: Evidence, current: int, settings: PromoteSettings) -> Iterator[Check]:
    if evidence.changes:
        yield from check_changes(evidence.changes, evidence.classes, current, settings, evidence.waived_by)
    if current in evidence.repaired:
        yield Check("passed", "Taking out what a recent version added counts as a repair.")
    if renamed := evidence.comparisons[current].renamed:
        pairs = some_of([f'"{old}" as "{new}"' for old, new in renamed.items()])
        yield Check("noted", f"Version {current} is compared across a renaming, which counts its {pairs}.")


def _own_checks(evidence: Evidence, settings: PromoteSettings, known: Collection[str]) -> Iterator[Check]:
    metrics, classes = evidence.metrics, evidence.classes
    test, unseen = metrics.test, metrics.unseen
    if held := evidence.held_back:
        yield Check(
            "noted",
            f"It was trained without {counted(sum(held.values()), 'new picture')}, held back because far "
            "more of them are unfamiliar or disputed than of their class's old ones: "
            + some_of([f'{count:,} labelled "{label}"' for label, count in held.items()])
            + ". The report shows them. Keep, relabel or drop each in `imagepipeline review`, or "
            "remove them from the source.",
        )
    if unseen:
        yield Check(
            "noted",
            f"The gate leaves out {test.pictures - unseen.pictures:,} of the {test.pictures:,} test "
            "pictures, because the model or one it was started from has seen them or near-copies of them.",
        )
    if evidence.may_know_test_pictures:
        yield Check("noted", _MAY_KNOW_TEST_PICTURES)
    yield from check_chance(unseen or test)
    yield from check_floors(unseen or test, settings, classes, known=known)
    yield from check_found(metrics.never_found, settings)
    for name, floors in settings.test_sets.items():
        yield from check_floors(metrics.test_sets[name], floors, classes, name, known)
    for tuned, target in zip(metrics.targets, settings.targets, strict=False):
        yield check_detector(tuned, target, metrics.decision(classes).least_score)
    yield from (Check("noted", note) for note in evidence.notes)
    if evidence.undid_fine_tuning:
        yield Check("noted", _FINE_TUNING_UNDONE)
