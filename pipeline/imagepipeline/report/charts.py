"""The geometry of the report's charts. The templates draw it as SVG, and so escape whatever they label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
