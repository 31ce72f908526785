"""Where the marks go in the chart of a model's scores over time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from imagepipeline.artifacts.history import Verdict


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    verdict: Verdict


@dataclass(frozen=True)
class Chart:
    """Positions are percentages, from the left and from the top."""

    marks: list[Mark]
    dates: list[tuple[float, str]]
    scores: list[tuple[float, str]]


def chart_of(verdicts: Sequence[Verdict]) -> Chart | None:
    """Balanced accuracy by the date of the data, so that a backfill fills in the past."""
    scored = [
        (one.as_of, one.balanced_accuracy, one) for one in verdicts if one.balanced_accuracy is not None
    ]
    if not scored:
        return None
    first, last = min(date for date, _, _ in scored), max(date for date, _, _ in scored)
    span = last - first
    floor = min(math.floor(min(score for _, score, _ in scored) * 5) / 5, 0.8)
    marks = [
        Mark(100 * ((date - first) / span) if span else 50, 100 * (1 - score) / (1 - floor), verdict)
        for date, score, verdict in scored
    ]
    style = "%Y-%m-%d" if span > timedelta(days=4) else "%b %d %H:%M"
    return Chart(
        sorted(marks, key=lambda mark: mark.x),
        dates=[
            (x, (first + span * x / 100).strftime(style)) for x in ((0, 25, 50, 75, 100) if span else (50,))
        ],
        scores=[(y, f"{1 - (1 - floor) * y / 100:.2f}") for y in (0, 25, 50, 75, 100)],
    )
