"""How often the gate promotes candidates of known worth that give several labels, in a seeded simulation."""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import header, row
from imagepipeline.artifacts.metrics import Comparison, Difference
from imagepipeline.gate.comparison import check_versions
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline.tasks.multi_label.metrics import paired_difference

SHARES = np.geomspace(0.4, 0.05, 10)
"""Of the pictures that have each label."""
F1 = 0.85
REDRAWN = 0.4
"""The share of the pictures on which the candidate's mistakes are not the version's."""


def differences(gain: float, pictures: int, trials: int) -> Iterator[Difference]:
    """A model's precision equals its recall. Half of the pictures are hard, and have all of the mistakes."""
    random, shape = np.random.default_rng(0), (pictures, len(SHARES))
    for _ in range(trials):
        has, is_hard = random.random(shape) < SHARES, random.random((pictures, 1)) < 0.5
        proneness = 2 * is_hard * np.where(has, 1, SHARES / (1 - SHARES))
        luck = random.random(shape)
        other_luck = np.where(random.random((pictures, 1)) < REDRAWN, random.random(shape), luck)
        version, candidate = (
            has ^ (luck < proneness * (1 - F1)),
            has ^ (other_luck < proneness * (1 - F1 - gain)),
        )
        yield paired_difference(has.astype(np.int8), candidate, version)


def promotion_rate(gain: float, pictures: int, *, label_added: bool = False, trials: int = 2000) -> float:
    promoted = 0
    for difference in differences(gain, pictures, trials):
        comparison = Comparison(pictures=pictures, difference=difference, added=("new",) * label_added)
        checks = check_versions({1: comparison}, 1, [1], PromoteSettings().margin)
        promoted += not any(check.stops for check in checks)
    return promoted / trials


def coverage(pictures: int, trials: int = 2000) -> float:
    return float(np.mean([each.low <= -0.02 <= each.high for each in differences(-0.02, pictures, trials)]))


def main() -> None:
    sizes = (1000, 300, 100)
    header("Candidate", "Measure", "1,000 test pictures", 300, 100)
    for label_added, gains in ((False, (-0.02, 0, 0.03)), (True, (-0.04, 0))):
        for gain in gains:
            rates = (f"{promotion_rate(gain, size, label_added=label_added):.1%}" for size in sizes)
            row(
                f"{'A label added' if label_added else 'Same labels'}, {100 * gain:+g} points",
                "promoted",
                *rates,
            )
    row("Same labels, -2 points", "inside the 95% interval", *(f"{coverage(size):.1%}" for size in sizes))


if __name__ == "__main__":
    main()
