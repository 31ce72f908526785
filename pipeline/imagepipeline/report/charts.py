"""The geometry of every chart. The templates draw it as SVG, and so escape whatever they label."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from imagepipeline.artifacts.history import History, Verdict
from imagepipeline.artifacts.metrics import Estimate, Published

Point = tuple[float, float]

_MOST_POINTS = 300


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]

    @classmethod
    def around(cls, values: Sequence[float], *, whole: bool = False) -> "Axis":
        """The shortest axis with round ticks that holds these values."""
        low, high = min(values), max(values)
        rough = (high - low or abs(high) or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        step = max(step, 1) if whole else step
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = tuple(float(f"{step * at:.10g}") for at in range(first - (first == last), last + 1))
        return cls(ticks[0], ticks[-1], ticks)

    def share(self, value: float) -> float:
        """How far along the axis the value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)


UNIT = Axis.around([0, 1])


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: dict[str, list[Point]]

    WIDTH, HEIGHT = 440, 290
    LEFT, RIGHT, TOP, BOTTOM = 50, 422, 12, 246

    def across(self, value: float) -> float:
        return round(self.LEFT + self.x.share(value) * (self.RIGHT - self.LEFT), 1)

    def down(self, value: float) -> float:
        return round(self.BOTTOM - self.y.share(value) * (self.BOTTOM - self.TOP), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)


def learning_curve(epochs: Sequence[dict], metric: str, kept: int | None = None) -> Chart | None:
    """Epochs are counted across phases. Values that are missing or not finite leave no mark.

    A long curve is thinned, but never loses its last epoch or the `kept` one.
    """
    stride = math.ceil(len(epochs) / _MOST_POINTS)
    lines = {
        line: [
            (float(number), value)
            for number, epoch in enumerate(epochs, 1)
            if (value := epoch.get(field)) is not None
            and math.isfinite(value)
            and ((len(epochs) - number) % stride == 0 or number == kept)
        ]
        for line, field in {"train": metric, "validation": f"validation_{metric}"}.items()
    }
    values = [value for points in lines.values() for _, value in points]
    return Chart(Axis.around([0, len(epochs)], whole=True), Axis.around(values), lines) if values else None


def label_curve(points: Sequence[Point]) -> Chart | None:
    """Accuracy against the number of labels."""
    if not points:
        return None
    labels, scores = zip(*points, strict=True)
    return Chart(Axis.around([0, *labels], whole=True), Axis.around(scores), {})


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    verdict: Verdict
    score: Estimate
    interval: tuple[float, float]
    """The `y` of its two ends."""
    is_rolled_back: bool


@dataclass(frozen=True)
class HistoryChart:
    """Stretches with its page, so positions are percentages, from the left and from the top."""

    measure: str
    marks: list[Mark]
    trend: list[tuple[float, float]]
    """A line through the versions that stand, which ends on the right at the current one's score."""
    dates: list[tuple[float, str]]
    scores: list[tuple[float, str]]


def history_chart(history: History, published: Mapping[str, Published]) -> HistoryChart | None:
    """Scores by the date of the data, so that a backfill fills in the past. `published` is by run."""
    measure = published[history.verdicts[-1].run].measure
    alike = (one for one in history.verdicts if published[one.run].measure == measure)
    scored = [(one.as_of, score, one) for one in alike if (score := published[one.run].score)]
    if not scored:
        return None
    first, last = min(date for date, _, _ in scored), max(date for date, _, _ in scored)
    span = last - first
    floor = min(math.floor(min(score.low for _, score, _ in scored) * 5) / 5, 0.8)
    marks = [
        Mark(
            x=100 * ((date - first) / span) if span else 50,
            y=100 * (1 - score.value) / (1 - floor),
            verdict=verdict,
            score=score,
            interval=(100 * (1 - score.high) / (1 - floor), 100 * (1 - score.low) / (1 - floor)),
            is_rolled_back=verdict.version in history.rolled_back,
        )
        for date, score, verdict in sorted(scored, key=lambda each: each[0])
    ]
    standing = [mark for mark in marks if mark.verdict.version and not mark.is_rolled_back]
    current = [mark for mark in standing if mark.verdict.version == history.current]
    style = (
        "%Y-%m-%d" if span > timedelta(days=4) else "%b %d %H:%M" + ":%S" * (0 < span.total_seconds() < 300)
    )
    return HistoryChart(
        measure,
        marks,
        trend=[*((mark.x, mark.y) for mark in standing), (100, current[-1].y)] if current else [],
        dates=[
            (x, (first + span * x / 100).strftime(style)) for x in ((0, 25, 50, 75, 100) if span else (50,))
        ],
        scores=[(y, f"{1 - (1 - floor) * y / 100:.0%}") for y in (0, 25, 50, 75, 100)],
    )
