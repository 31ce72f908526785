"""The rule that holds a candidate against the current version and the baseline.

It passes if the 95% interval of its gain lies above minus the margin: a test of non-inferiority. So fewer
pictures make the gate stricter, and small losses cannot add up, since a tie leaves the baseline in place.
"""

import math
from dataclasses import dataclass

from imagepipeline.artifacts.metrics import Comparison, Estimate
from imagepipeline.gate.checks import ROUNDING, Check, pictures


@dataclass(frozen=True)
class Standard:
    """One version, as a candidate is held to it."""

    number: int
    role: str
    comparison: Comparison
    is_repaired: bool = False
    """Whether the candidate takes out pictures that this version had gained, and has the same settings."""

    @property
    def is_superseded(self) -> bool:
        """Whether a candidate that passes should replace it as the baseline.

        A baseline cannot guard classes that it never knew, and should not stand for pictures that were wrong.
        """
        gain = self.comparison.gain
        return self.is_repaired or bool(self.comparison.added) or (gain is not None and gain.low > 0)

    def check(self, margin: float, score_name: str) -> Check:
        comparison, version, allowed = self.comparison, f"version {self.number}", _points(margin)
        if (gain := comparison.gain) is None:
            why = comparison.damage or "they do not share two classes with pictures that neither trained on."
            return Check(
                "failed",
                f"It cannot be compared with {version} ({self.role}): {why}",
                f"it cannot be compared with {version}",
                "To promote it all the same, set promote.override.",
            )
        evidence = f"Against {version} ({self.role}): {_evidence(comparison, gain, score_name)}"
        worse = f"it is worse than {version} in {score_name}"

        def failure(gist: str, advice: str, more: str = "") -> Check:
            if _is_due_to_thresholds(comparison, gain):
                gist += ", mainly because of its thresholds"
            return Check("failed", f"{gist[0].upper()}{gist[1:]}. {evidence}{more}", gist, advice)

        if gain.high < -margin:
            gist = f"{worse}, by more than the margin of {allowed}"
            return failure(gist, _advice_on_a_loss(comparison, gain))
        for name, alone in comparison.gains_alone.items():
            if alone.high < -margin:
                where = f'the test set "{name}"' if name else "the test split"
                there = f" On {where} alone: {_with_interval(alone, score_name)}."
                gist = f"on {where} {worse}, by more than the margin of {allowed}"
                return failure(gist, _advice_on_a_loss(comparison, alone), there)
        if gain.low > 0:
            return Check("passed", evidence, f"it is better than {version} in {score_name}")
        if gain.low >= -margin - ROUNDING:
            if gain.high < 0:
                return Check("passed", evidence, f"{worse}, but by less than the margin of {allowed}")
            return Check(
                "passed",
                f"{evidence} The gate cannot tell which of the two is ahead.",
                f"it loses at most the margin of {allowed} of {score_name} against {version}",
            )
        if self.is_repaired:
            gist = (
                f"it takes out pictures that a recent version added, and the gate cannot show that this "
                f"costs over {allowed} of {score_name}"
            )
            return Check("passed", f"{evidence} That passes only because {gist}.", gist)
        if gain.high < 0:
            gist = f"{worse}, and may be so by more than the margin of {allowed}"
        else:
            gist = f"the gate cannot tell whether it loses over {allowed} of {score_name} against {version}"
        return failure(gist, _advice_on_doubt(comparison, gain, margin))


def _points(share: float) -> str:
    return f"{100 * share:g} point{'s' * (share != 0.01)}"


def _with_interval(gain: Estimate, score_name: str) -> str:
    value, low, high = (f"{100 * end:+z.1f}" for end in (gain.value, gain.low, gain.high))
    return f"{value} points of {score_name} (95% interval {low} to {high})"


def _evidence(comparison: Comparison, gain: Estimate, score_name: str) -> str:
    scope = " on their shared classes" if comparison.added or comparison.lost else ""
    folds = f", {comparison.out_of_fold:,} of them out of fold" if comparison.out_of_fold else ""
    method = "counted" if comparison.is_counted else "estimated from the Brier score"
    text = f"{_with_interval(gain, score_name)}{scope}, {method} on {pictures(comparison.pictures)}{folds}."
    if counted := comparison.difference:
        text += f" Their answers score {counted.candidate:.1%} against {counted.version:.1%}."
    return text


def _is_due_to_thresholds(comparison: Comparison, gain: Estimate) -> bool:
    return comparison.threshold_cost > max(-gain.value / 2, 0.005)


def _advice_on_a_loss(comparison: Comparison, gain: Estimate) -> str:
    if _is_due_to_thresholds(comparison, gain):
        return (
            f"Its threshold costs {100 * comparison.threshold_cost:.1f} points, since a label that is "
            "withheld or wrongly given, or an unknown answer, counts as a miss. If you want that threshold "
            "all the same, set promote.override."
        )
    enough = math.ceil(-1000 * gain.low) / 1000
    return f"To accept it, raise promote.margin to {enough:g} or set promote.override."


def _advice_on_doubt(comparison: Comparison, gain: Estimate, margin: float) -> str:
    """The interval narrows with the square root of the pictures."""
    if gain.value <= -0.75 * margin:
        return _advice_on_a_loss(comparison, gain)
    times = ((gain.value - gain.low) / (gain.value + margin)) ** 2
    more = int(float(f"{max(comparison.pictures * (times - 1), 1):.2g}"))
    return (
        f"If that difference holds, about {more:,} more pictures to compare on would settle it, as in a set "
        f"under promote.test_sets. {_advice_on_a_loss(comparison, gain)}"
    )
