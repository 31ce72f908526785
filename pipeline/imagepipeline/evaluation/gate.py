"""The rules that a candidate must pass, each of which explains itself in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from imagepipeline.artifacts.metrics import ClassScores, Comparison, Difference, Scores
from imagepipeline.spec.promote import Floors
from imagepipeline_data.errors import some_of

ENOUGH_FOR_AN_INTERVAL = 100
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Check:
    result: Literal["passed", "noted", "failed", "barred"]
    """An override lifts `failed`, but not `barred`."""
    reason: str

    @property
    def stops(self) -> bool:
        return self.result in ("failed", "barred")


def check_floors(scores: Scores, floors: Floors, test_set: str | None = None) -> Iterator[Check]:
    """Holds scores from `measure` against the floors of the test split, or of an extra test set."""
    where = f'the test set "{test_set}"' if test_set else "the test split"
    setting = f"promote.test_sets.{test_set}" if test_set else "promote"
    if scores.not_finite:
        yield Check(
            "barred",
            f"The model gives NaN for {scores.not_finite:,} pictures of {where}. "
            "Its training diverged: lower train.learning_rate.",
        )
    if scores.pictures < floors.min_test_pictures:
        yield Check(
            "failed",
            f"Too few test pictures: {where} has {scores.pictures:,} that count, and the gate needs "
            f"{floors.min_test_pictures:,}. Add pictures, or lower {setting}.min_test_pictures.",
        )
    if scores.balanced_accuracy:
        value, floor = scores.balanced_accuracy.value, floors.min_balanced_accuracy
        found = f"Balanced accuracy is {value:.1%} on the {scores.pictures:,} pictures of {where}"
        if value < floor - _ROUNDING:
            yield Check(
                "failed", f"{found}, below the floor of {floor:.1%} ({setting}.min_balanced_accuracy)."
            )
        else:
            yield Check("passed", f"{found}, and the floor is {floor:.1%}." if floor else f"{found}.")
        yield from _check_class_floors(scores.classes, floors, where)


def _check_class_floors(classes: Mapping[str, ClassScores], floors: Floors, where: str) -> Iterator[Check]:
    shortfalls = [
        f'"{label}" has {recall.value:.1%} (at most {recall.high:.1%}) against {floor:.1%}'
        for label, scores in classes.items()
        if (recall := scores.recall).high < (floor := floors.min_class_recall.get(label, floors.min_recall))
    ]
    if shortfalls:
        yield Check("failed", f"Recall in {where} is significantly below its floor: {some_of(shortfalls)}.")
    elif floors.min_recall or floors.min_class_recall:
        yield Check("passed", f"No class of {where} has a recall significantly below its floor.")
    if untested := [label for label in floors.min_class_recall if label not in classes]:
        yield Check("noted", f"There is no picture of {_classes(untested)} in {where} to hold to a floor.")


def check_versions(
    comparisons: Mapping[int, Comparison], current: int, baselines: Sequence[int], margin: float
) -> Iterator[Check]:
    """Holds the candidate against the baselines and the current version, given by number."""
    if lost := comparisons[current].lost:
        yield Check(
            "failed",
            f"It has lost {_classes(lost)}, which version {current} knows. "
            "If that is intended, say so in promote.override.",
        )
    for number in dict.fromkeys([*baselines, current]):
        roles = {"baseline": number in baselines, "current": number == current}
        yield _check_version(comparisons[number], number, margin, **roles)


def _check_version(
    comparison: Comparison, number: int, margin: float, *, baseline: bool, current: bool
) -> Check:
    role = "the baseline and current" if baseline and current else "the baseline" if baseline else "current"
    rival, difference = f"version {number} ({role})", comparison.difference
    if comparison.damage:
        return Check("failed", f"It cannot be compared with {rival}: {comparison.damage}")
    if difference is None:
        return Check(
            "failed",
            f"It cannot be compared with {rival}: they do not share two classes with test pictures "
            "that neither has seen. To promote it all the same, set promote.override.",
        )
    scope = " on their shared classes" if comparison.added or comparison.lost else ""
    scores = f"{difference.candidate:.1%} against {difference.version:.1%}{scope}"
    allowance = f"{margin * 100:g} points"
    if comparison.pictures < ENOUGH_FOR_AN_INTERVAL:
        passed = difference.value >= -margin - _ROUNDING
        return Check(
            "passed" if passed else "failed",
            f"It is {'no ' if passed else ''}more than {allowance} worse than {rival}: {scores}. With only "
            f"{comparison.pictures} shared test pictures, the gate goes by the point estimate.",
        )
    burden_of_proof = baseline and not comparison.added
    if _shown_better(comparison):
        passed, finding = True, "is shown better than"
    elif difference.high < 0 and (current or not burden_of_proof):
        passed, finding = False, "is shown worse than"
    elif burden_of_proof:
        passed = difference.low >= -margin - _ROUNDING
        finding = f"is {'' if passed else 'not '}shown to be within {allowance} of"
    else:
        passed, finding = True, "is not shown worse than"
    evidence = f"{scores}, {_gap(difference)} on {comparison.pictures:,} pictures"
    return Check("passed" if passed else "failed", f"It {finding} {rival}: {evidence}.")


def next_baselines(
    number: int, comparisons: Mapping[int, Comparison], baselines: Sequence[int]
) -> tuple[int, ...]:
    """The baselines once the candidate has passed and become version `number`.

    A baseline cannot guard classes that it never knew, so the version that last added classes stands
    beside it as a second one.
    """
    if not baselines or _shown_better(comparisons[baselines[0]]):
        return (number,)
    newest = comparisons[baselines[-1]]
    return (baselines[0], number) if newest.added or _shown_better(newest) else tuple(baselines)


def _shown_better(comparison: Comparison) -> bool:
    return comparison.difference is not None and comparison.difference.low > 0


def _gap(difference: Difference) -> str:
    value, low, high = (f"{100 * end:+z.1f}" for end in (difference.value, difference.low, difference.high))
    return f"{value} points (95% interval {low} to {high})"


def _classes(labels: Sequence[str]) -> str:
    quoted = [f'"{label}"' for label in labels]
    return f"the class{'es' if len(labels) > 1 else ''} {some_of(quoted)}"
