"""A detector's threshold, chosen for a precision at the prevalence of real traffic."""

import math

import numpy as np

from imagepipeline.artifacts.metrics import Detector, DetectorStatus, OperatingPoint, PrecisionCurve
from imagepipeline.gate.checks import Check, pictures
from imagepipeline.spec.promote import DetectorSettings
from imagepipeline.tasks.predictions import Detection, LabelledPredictions
from imagepipeline_data.errors import counted

_ALPHA = 0.05
"""The significance level of the one-sided bounds."""
_CURVE_POINTS = 200


def tune(validation: LabelledPredictions, test: LabelledPredictions, settings: DetectorSettings) -> Detector:
    """Chooses the threshold on validation, and says how it then does on test."""
    tuning, testing = validation.detection(settings.label), test.detection(settings.label)
    status, chosen = _choose(tuning, settings)
    threshold = validation.decision.with_threshold(settings.label, chosen).threshold_of(settings.label)
    return Detector(
        status=status,
        threshold=threshold,
        validation=_at(tuning, settings, threshold),
        test=_at(testing, settings, threshold),
        curve=_curve(testing, settings),
    )


def _choose(detection: Detection, settings: DetectorSettings) -> tuple[DetectorStatus, float]:
    """The lowest threshold that is shown to reach the target, or else seems to, or else comes nearest."""
    inside, scores, flagged = detection
    if not (inside & flagged).any() or inside.all():
        return "unreachable", 0.0
    levels = np.unique(scores[flagged]).astype(float)
    hits, alarms = (
        len(some) - np.sort(some).searchsorted(levels)
        for some in (scores[flagged & inside], scores[flagged & ~inside])
    )
    precision, at_least = _precision(hits, inside.sum(), alarms, (~inside).sum(), settings.prevalence)
    status: DetectorStatus
    if (at_least >= settings.precision).any():
        status, chosen = "shown", np.argmax(at_least >= settings.precision)
    elif (precision >= settings.precision).any():
        status, chosen = "unproven", np.argmax(precision >= settings.precision)
    else:
        status, chosen = "unreachable", np.argmax(precision)
    # Halfway to the next score, so that rounding in another runtime cannot move a picture across.
    return status, float(levels[chosen] + (levels[chosen - 1] if chosen else 0)) / 2


def _precision(
    hits: np.ndarray, positives: int, alarms: np.ndarray, negatives: int, prevalence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the precision at the prevalence, and a lower bound from Clopper-Pearson bounds on the rates."""
    from scipy.special import betaincinv

    def from_rates(recall: np.ndarray, alarm_rate: np.ndarray) -> np.ndarray:
        return prevalence * recall / np.maximum(prevalence * recall + (1 - prevalence) * alarm_rate, 1e-300)

    least_recall = np.where(hits > 0, betaincinv(hits, positives - hits + 1, _ALPHA), 0)
    most_alarms = np.where(alarms < negatives, betaincinv(alarms + 1, negatives - alarms, 1 - _ALPHA), 1)
    return from_rates(hits / positives, alarms / negatives), from_rates(least_recall, most_alarms)


def _at(detection: Detection, settings: DetectorSettings, threshold: float) -> OperatingPoint | None:
    inside, flagged = detection.inside, detection.eligible & (detection.scores.astype(float) >= threshold)
    positives, negatives = int(inside.sum()), int((~inside).sum())
    if not (positives and negatives):
        return None
    hits, alarms = (flagged & inside).sum(), (flagged & ~inside).sum()
    precision, at_least = _precision(hits, positives, alarms, negatives, settings.prevalence)
    return OperatingPoint(
        precision=float(precision),
        precision_at_least=float(at_least),
        recall=float(hits / positives),
        false_alarms=int(alarms),
        positives=positives,
        negatives=negatives,
    )


def _curve(detection: Detection, settings: DetectorSettings) -> PrecisionCurve | None:
    """Precision against recall, with the pictures weighted to the prevalence."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    inside, scores, _ = detection
    if inside.all() or not inside.any():
        return None
    weights = np.where(
        inside, settings.prevalence / inside.sum(), (1 - settings.prevalence) / (~inside).sum()
    )
    precision, recall, _ = precision_recall_curve(
        inside, scores, sample_weight=weights, drop_intermediate=True
    )
    shown = np.unique(np.linspace(0, len(recall) - 1, _CURVE_POINTS).round().astype(int))
    return PrecisionCurve(
        points=np.stack([recall[shown], precision[shown]], axis=1).tolist(),
        area=float(average_precision_score(inside, scores, sample_weight=weights)),
        area_as_sampled=float(average_precision_score(inside, scores)),
    )


def check_detector(tuned: Detector, settings: DetectorSettings, least_score: float) -> Check:
    target = f'{settings.precision * 100:g}% precision for "{settings.label}"'
    target += f" at a prevalence of {settings.prevalence * 100:g}%"
    seen, applies = tuned.validation, tuned.threshold > least_score
    threshold = f"a threshold of {tuned.threshold:.3f}" if applies else "the model, with no threshold,"
    tested, misses_on_test = "", False
    if test := tuned.test:
        misses_on_test = test.precision < settings.precision
        tested = f" On the test split its precision is {test.precision:.1%}, at {test.recall:.1%} recall"
        tested += ", which misses the target." if misses_on_test else "."
    if seen and tuned.status == "shown":
        reason = f"On validation, {threshold} is shown to reach {target}, at {seen.recall:.1%} recall."
        return Check("noted" if misses_on_test else "passed", reason + tested)
    if seen and tuned.status == "unproven":
        needed = _negatives_needed(seen.recall, settings)
        has_enough = needed <= seen.negatives and seen.false_alarms
        obstacle = "with so many false alarms" if has_enough else "with so few pictures"
        reason = (
            f"The target of {target} cannot be shown {obstacle}. On validation, {threshold} "
            f"seems to reach it and finds {seen.recall:.1%} of the class, but its "
            f"{counted(seen.false_alarms, 'false alarm')} among {pictures(seen.negatives)} of other classes "
            f"show only {seen.precision_at_least:.1%}."
        )
        if needed > seen.negatives:
            reason += f" It would take at least {needed:,} of them, without one false alarm."
    elif seen:
        reason = f"The target of {target} cannot be reached. The best on validation is {seen.precision:.1%}."
    else:
        reason = f"The target of {target} cannot be shown: validation lacks that class, or all others."
    gist = f'its precision for "{settings.label}" is not shown to reach the target'
    return Check("failed" if settings.required else "noted", reason + tested, gist)


def _negatives_needed(recall: float, settings: DetectorSettings) -> int:
    """Applies the rule of three: no false alarm in n pictures bounds their rate by -ln(alpha) / n."""
    odds = settings.prevalence / (1 - settings.prevalence)
    alarm_rate = recall * odds * (1 - settings.precision) / settings.precision
    return math.ceil(-math.log(_ALPHA) / alarm_rate)
