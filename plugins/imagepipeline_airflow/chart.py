"""Where the marks go in the chart of a model's scores over time."""

import math
from dataclasses import dataclass
from datetime import timedelta

from imagepipeline.artifacts.history import History, Verdict


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    verdict: Verdict
    is_rolled_back: bool


@dataclass(frozen=True)
class Chart:
    """Positions are percentages, from the left and from the top."""

    marks: list[Mark]
    trend: list[tuple[float, float]]
    """A line through the versions that stand, which ends on the right at the current one's score."""
    dates: list[tuple[float, str]]
    scores: list[tuple[float, str]]


def chart_of(history: History) -> Chart | None:
    """Balanced accuracy by the date of the data, so that a backfill fills in the past."""
    scored = [
        (one.as_of, score, one) for one in history.verdicts if (score := one.balanced_accuracy) is not None
    ]
    if not scored:
        return None
    first, last = min(date for date, _, _ in scored), max(date for date, _, _ in scored)
    span = last - first
    floor = min(math.floor(min(score for _, score, _ in scored) * 5) / 5, 0.8)
    marks = [
        Mark(
            x=100 * ((date - first) / span) if span else 50,
            y=100 * (1 - score) / (1 - floor),
            verdict=verdict,
            is_rolled_back=verdict.version in history.rolled_back,
        )
        for date, score, verdict in sorted(scored, key=lambda each: each[0])
    ]
    standing = [mark for mark in marks if mark.verdict.version and not mark.is_rolled_back]
    current = [mark for mark in standing if mark.verdict.version == history.current]
    style = "%Y-%m-%d" if span > timedelta(days=4) else "%b %d %H:%M"
    return Chart(
        marks,
        trend=[*((mark.x, mark.y) for mark in standing), (100, current[-1].y)] if current else [],
        dates=[
            (x, (first + span * x / 100).strftime(style)) for x in ((0, 25, 50, 75, 100) if span else (50,))
        ],
        scores=[(y, f"{1 - (1 - floor) * y / 100:.2f}") for y in (0, 25, 50, 75, 100)],
    )
