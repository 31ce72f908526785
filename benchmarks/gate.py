"""How often the gate promotes candidates of known worth, in a seeded simulation of the real rules."""

from collections.abc import Callable

import numpy as np

from imagepipeline.artifacts.metrics import Comparison
from imagepipeline.gate.comparison import check_versions, next_baselines
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline.tasks.single_label.comparison import paired_difference

CLASSES = 5
ACCURACY = 0.85
DISAGREEMENT = 0.1
WEEKS = 200
GROWTH = 1.01
MARGIN = PromoteSettings().margin

Successor = Callable[[np.random.Generator, np.ndarray, float, float], np.ndarray]
"""From which pictures a model gets right, its true accuracy and a gain, to the same for the next model."""


def drifting(random: np.random.Generator, right: np.ndarray, accuracy: float, gain: float) -> np.ndarray:
    """Differs from its predecessor on a tenth of the pictures, and so by more from older models."""
    to_wrong, to_right = (DISAGREEMENT - gain) / 2 / accuracy, (DISAGREEMENT + gain) / 2 / (1 - accuracy)
    return right ^ (random.random(len(right)) < np.where(right, to_wrong, to_right))


def independent(random: np.random.Generator, right: np.ndarray, accuracy: float, gain: float) -> np.ndarray:
    """Each model tosses a coin for the same fifth of the pictures, so any two differ on a tenth."""
    hard = np.arange(len(right)) // CLASSES % 5 == 0
    chance = 0.5 + (accuracy + gain - ACCURACY) / (2 * DISAGREEMENT)
    return np.where(hard, random.random(len(right)) < chance, right)


def promotion_rate(gain: float, pictures: int, *, class_added: bool = False, trials: int = 2000) -> float:
    random, promoted = np.random.default_rng(0), 0
    for _ in range(trials):
        version = random.random(pictures) < ACCURACY
        comparison = _compare(
            drifting(random, version, ACCURACY, gain), version, ("new",) if class_added else ()
        )
        promoted += not any(check.stops for check in check_versions({1: comparison}, 1, [1], MARGIN))
    return promoted / trials


def weekly(gain: float, pictures: int, successor: Successor, *, trials: int = 20) -> tuple[float, float]:
    """The mean loss of true accuracy by the last week, and the share of weeks with a promotion."""
    random, losses, promotions = np.random.default_rng(0), [], 0
    sizes = (pictures * GROWTH ** np.arange(1, WEEKS + 1)).astype(int)
    for _ in range(trials):
        versions = {1: successor(random, random.random(sizes[-1]) < ACCURACY, ACCURACY, 0)}
        accuracy, current, baselines = ACCURACY, 1, (1,)
        for size in sizes:
            candidate = successor(random, versions[current], accuracy, gain)
            comparisons = {
                at: _compare(candidate[:size], versions[at][:size]) for at in {current, *baselines}
            }
            if not any(check.stops for check in check_versions(comparisons, current, baselines, MARGIN)):
                accuracy, current, promotions = accuracy + gain, current + 1, promotions + 1
                versions[current], baselines = candidate, next_baselines(current, comparisons, baselines)
        losses.append(ACCURACY - accuracy)
    return float(np.mean(losses)), promotions / (trials * WEEKS)


def _compare(candidate: np.ndarray, version: np.ndarray, added: tuple[str, ...] = ()) -> Comparison:
    truth = np.arange(len(candidate)) % CLASSES
    return Comparison(
        pictures=len(truth), difference=paired_difference(truth, candidate, version), added=added
    )


def main() -> None:
    sizes = (1000, 300, 100)
    print("| Candidate | Measure | 1,000 test pictures | 300 | 100 |\n|---|---|---|---|---|")
    for class_added, gains in ((False, (-0.02, 0, 0.03)), (True, (-0.04, 0))):
        for gain in gains:
            rates = [f"{promotion_rate(gain, size, class_added=class_added):.1%}" for size in sizes]
            kind = "A class added" if class_added else "Same classes"
            print(f"| {kind}, {100 * gain:+g} points | promoted | {' | '.join(rates)} |")
    for successor in (independent, drifting):
        losses = [f"{100 * weekly(-0.005, size, successor)[0]:.1f}" for size in sizes]
        print(f"| Each week -0.5 points, {successor.__name__} | points lost in all | {' | '.join(losses)} |")
        shares = [f"{weekly(0, size, successor)[1]:.0%}" for size in sizes]
        print(f"| Each week equal, {successor.__name__} | weeks promoted | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
