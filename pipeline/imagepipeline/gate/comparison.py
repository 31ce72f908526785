"""Holds a candidate against earlier versions.

There are two rules, on the paired difference in the task's score:

- Against a baseline the candidate bears the burden of proof: the difference's interval must lie above
  minus the margin. So small losses cannot add up.
- Against the current version, or across a change of classes, it must only not be significantly worse.

With few test pictures the first rule would refuse nearly every model, and the second pass nearly any. So up
to 100 pictures both ask only that the difference itself is within the margin, and from there to 1,000 they
move smoothly to their full form.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from imagepipeline.artifacts.metrics import Comparison, Difference
from imagepipeline.gate.checks import ROUNDING, Check, pictures

FEW_PICTURES, MANY_PICTURES = 100, 1000
_MORE_THAN_ANYONE_LABELS = 1_000_000


def check_versions(
    comparisons: Mapping[int, Comparison], current: int, baselines: Sequence[int], margin: float
) -> Iterator[Check]:
    """Holds the candidate against the current version and then the other baselines, given by number."""
    for number in dict.fromkeys([current, *baselines]):
        roles = {"baseline": number in baselines, "current": number == current}
        yield _check_version(comparisons[number], number, margin, **roles)


def next_baselines(
    number: int, comparisons: Mapping[int, Comparison], baselines: Sequence[int]
) -> tuple[int, ...]:
    """The baselines once the candidate has passed and become version `number`.

    A baseline cannot guard classes that it never knew, so the version that last changed the classes stands
    beside it as a second one.
    """
    if not baselines or _is_significantly_better(comparisons[baselines[0]]):
        return (number,)
    newest = comparisons[baselines[-1]]
    return (
        (baselines[0], number)
        if newest.classes_differ or _is_significantly_better(newest)
        else tuple(baselines)
    )


def _strictness(count: float) -> float:
    """How far the rules have moved to their full form: from 0 to 1, by the logarithm of the pictures."""
    return min(math.log(max(count, FEW_PICTURES) / FEW_PICTURES, MANY_PICTURES / FEW_PICTURES), 1)


def _is_within_margin(gain: float, half_width: float, count: float, margin: float) -> bool:
    """Tests for non-inferiority: the lower end of the interval must lie above minus the margin."""
    return gain - _strictness(count) * half_width >= -margin - ROUNDING


def _is_not_worse(gain: float, half_width: float, count: float, margin: float) -> bool:
    return gain >= -(margin + _strictness(count) * (half_width - margin)) - ROUNDING


def _is_significantly_better(comparison: Comparison) -> bool:
    return comparison.difference is not None and comparison.difference.low > 0


def _check_version(
    comparison: Comparison, number: int, margin: float, *, baseline: bool, current: bool
) -> Check:
    role = "the baseline and current" if baseline and current else "the baseline" if baseline else "current"
    version, difference = f"version {number}", comparison.difference
    if difference is None:
        why = comparison.damage or "they do not share two classes with test pictures that neither has seen."
        return Check(
            "failed",
            f"It cannot be compared with {version} ({role}): {why}",
            f"it cannot be compared with {version}",
            "To promote it all the same, set promote.override.",
        )

    def check(finding: str, advice: str = "") -> Check:
        reason = f"It {finding} {version} ({role}): {_evidence(comparison, difference)}."
        return Check("failed" if advice else "passed", reason, f"it {finding} {version}", advice)

    gain, half_width = difference.value, difference.high - difference.value
    must_prove = baseline and not comparison.classes_differ
    if (current or not must_prove) and not _is_not_worse(gain, half_width, comparison.pictures, margin):
        return check("is worse than", _advice_on_a_loss(comparison, difference))
    if must_prove and not _is_within_margin(gain, half_width, comparison.pictures, margin):
        if gain <= -margin:
            return check("is worse than", _advice_on_a_loss(comparison, difference))
        return check(
            f"could be more than {margin * 100:g} points worse than",
            _advice_on_doubt(gain, half_width, comparison.pictures, margin),
        )
    if difference.low > 0:
        return check("is better than")
    return check("scores better than" if gain >= 0.005 else "is about as good as")


def _evidence(comparison: Comparison, difference: Difference) -> str:
    gain, low, high = (f"{100 * end:+z.1f}" for end in (difference.value, difference.low, difference.high))
    scope = " on their shared classes" if comparison.added or comparison.lost else ""
    caveat = ", which is not significant" if difference.low <= 0 < difference.value - 0.005 else ""
    return (
        f"{difference.candidate:.1%} against {difference.version:.1%}{scope}, {gain} points "
        f"(95% interval {low} to {high}) on {pictures(comparison.pictures)}{caveat}"
    )


def _advice_on_a_loss(comparison: Comparison, difference: Difference) -> str:
    if comparison.threshold_cost > -difference.value / 2:
        return (
            f"Its threshold costs {100 * comparison.threshold_cost:.1f} points, since an unsure or unknown "
            "answer is not a right one. If the precision is worth that, set promote.override."
        )
    if comparison.pictures < MANY_PICTURES:
        return "To accept such a loss, raise promote.margin or set promote.override."
    return "To accept such a loss, set promote.override."


def _advice_on_doubt(gain: float, half_width: float, count: int, margin: float) -> str:
    """The interval narrows with the square root of the pictures.

    A loss of half the margin would be significant before it was known to be within the margin.
    """
    enough = f"raise promote.margin to {math.ceil(1000 * (_strictness(count) * half_width - gain)) / 1000:g}"
    needed = float(count)
    while not _is_within_margin(gain, half_width * math.sqrt(count / needed), needed, margin):
        if gain <= -margin / 2 or (needed := needed * 1.01) > _MORE_THAN_ANYONE_LABELS:
            return f"More test pictures would hardly settle it. To accept it, {enough}."
    more = int(float(f"{max(needed - count, 1):.2g}"))
    return f"If that difference holds, about {more:,} more test pictures would settle it. Or {enough}."
