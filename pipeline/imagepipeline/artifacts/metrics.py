"""Scores, as `metrics.json` holds them and the gate reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from imagepipeline.artifacts.decisions import Decision, Threshold, Unknown
from imagepipeline_data.storage.documents import IF_ANY, Document

METRICS = "metrics.json"
BALANCED_ACCURACY, MEAN_F1 = "balanced accuracy", "mean F1"


class Estimate(Document):
    """A share or a difference of shares, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"{self.value:.1%} ({interval(self.low, self.high)})"
            if self.low < self.high
            else f"{self.value:.1%}"
        )


def interval(low: float, high: float) -> str:
    """Writes a score's interval, as it stands after or under the score."""
    return f"{100 * low:.1f} to {100 * high:.1f}"


class Averages(Document):
    precision: Estimate
    recall: Estimate
    f1: Estimate


class ClassScores(Document):
    pictures: int
    precision: Estimate | None
    """None if no picture was given this class."""
    recall: Estimate
    f1: Estimate
    auc: Estimate | None
    average_precision: Annotated[Estimate | None, IF_ANY] = None


class Cell(Document):
    """One cell of the confusion matrix. `predicted` is a class, or the word for unsure or unknown."""

    label: str
    predicted: str
    pictures: int


class CalibrationBin(Document):
    pictures: int
    confidence: float
    accuracy: Estimate


class Calibration(Document):
    bins: list[CalibrationBin]
    error: float


class Chance(Document):
    """What the same answers would score if they were dealt to the pictures at random."""

    balanced_accuracy: float
    p_value: float
    """How often they would score as well as they do now."""


class Headline(Document):
    """The few plain numbers that a run's result carries."""

    accuracy: float | None
    balanced_accuracy: float | None
    auc: float | None
    pictures: int
    f1: Annotated[float | None, IF_ANY] = None
    average_precision: Annotated[float | None, IF_ANY] = None
    """With `f1`, a mean over the labels. Only a model of several labels has them."""


class Scores(Document):
    """The scores of a model's answers, threshold applied. With no pictures, there are only the two counts."""

    pictures: int
    not_finite: int
    accuracy: Estimate | None = None
    balanced_accuracy: Estimate | None = None
    auc: Estimate | None = None
    average_precision: Annotated[Estimate | None, IF_ANY] = None
    macro: Averages | None = None
    weighted: Averages | None = None
    classes: dict[str, ClassScores] = Field(default_factory=dict)
    """Only the classes that have pictures here."""
    confusion: list[Cell] = Field(default_factory=list)
    calibration: Calibration | None = None
    chance: Chance | None = None

    @property
    def score(self) -> Estimate | None:
        """The one that the gate goes by: balanced accuracy, or with several labels the mean F1."""
        return self.macro.f1 if self.macro and self.average_precision else self.balanced_accuracy

    @property
    def headline(self) -> Headline:
        accuracy, balanced, auc = (
            each.value if each else None for each in (self.accuracy, self.balanced_accuracy, self.auc)
        )
        headline = Headline(accuracy=accuracy, balanced_accuracy=balanced, auc=auc, pictures=self.pictures)
        if not (self.macro and self.average_precision):
            return headline
        means = {"f1": self.macro.f1.value, "average_precision": self.average_precision.value}
        return headline.model_copy(update=means)


class ExtraScores(Scores):
    """The scores on one of the job's extra test sets."""

    listed: int
    unknown_classes: list[str]


class OperatingPoint(Document):
    """How a detector does at its threshold. Precision is for the prevalence that the job gives."""

    precision: float
    precision_at_least: float
    recall: float
    false_alarms: int
    positives: int
    negatives: int


class PrecisionCurve(Document):
    points: list[tuple[float, float]]
    """Recall, and precision."""
    area: float
    area_as_sampled: float


DetectorStatus = Literal["shown", "unproven", "unreachable"]


class Detector(Document):
    status: DetectorStatus
    threshold: float
    validation: OperatingPoint | None
    test: OperatingPoint | None
    curve: PrecisionCurve | None


class FoldScores(Document):
    index: int
    pictures: int
    accuracy: float
    balanced_accuracy: float


class Spread(Document):
    mean: float
    deviation: float


class Spreads(Document):
    accuracy: Spread
    balanced_accuracy: Spread


class CrossValidation(Spreads):
    folds: list[FoldScores]


class Headlines(Headline):
    """The test split's headline, with those of whatever else was scored."""

    test_sets: Annotated[dict[str, Headline] | None, IF_ANY] = None
    cross_validation: Annotated[Spreads | None, IF_ANY] = None


class Published(Document):
    """The gate's score on the test split and on each extra test set, as lists of versions show it."""

    measure: str
    score: Estimate | None
    test_sets: dict[str, Estimate]


class Shortcut(Document):
    """A class that its files give away about as well as the model finds it, on held-out pictures."""

    label: str
    cues: list[str]
    """Each of them does so alone."""
    pictures: int
    by_files: tuple[int, int]
    by_model: tuple[int, int]
    """Both have how many of its pictures were found, and how many others were taken for it."""


class Metrics(Document):
    test: Scores
    unseen: Scores | None
    """The scores on the test pictures that the model has not met, if a warm start has met some."""
    test_sets: dict[str, ExtraScores]
    detector: Detector | None
    threshold: Threshold | None
    unknown: Annotated[Unknown | None, IF_ANY] = None
    cross_validation: CrossValidation | None
    detectors: Annotated[list[Detector] | None, IF_ANY] = None
    """One for each of `promote.detectors`."""
    thresholds: Annotated[dict[str, float] | None, IF_ANY] = None
    never_found: dict[str, int] = Field(default_factory=dict)
    """The classes that no test or validation picture is rightly given, with how many such they have."""
    shortcuts: Annotated[list[Shortcut] | None, IF_ANY] = None

    def decision(self, classes: Sequence[str]) -> Decision:
        return Decision.stored(classes, self.threshold, self.unknown, self.thresholds)

    @property
    def targets(self) -> list[Detector]:
        """One for each of `PromoteSettings.targets`."""
        return [*([self.detector] if self.detector else []), *(self.detectors or ())]

    @property
    def published(self) -> Published:
        return Published(
            measure=MEAN_F1 if self.thresholds else BALANCED_ACCURACY,
            score=self.test.score,
            test_sets={name: each.score for name, each in self.test_sets.items() if each.score},
        )

    @property
    def headlines(self) -> Headlines:
        extra = {name: scores.headline for name, scores in self.test_sets.items()}
        return Headlines(
            **dict(self.test.headline), test_sets=extra or None, cross_validation=self.cross_validation
        )


class Difference(Document):
    """Two models' scores on the same pictures: balanced accuracy, or with several labels the mean F1."""

    candidate: float
    version: float
    low: float
    high: float
    """With `low`, the 95% interval of `value`."""

    @property
    def value(self) -> float:
        return self.candidate - self.version


class Comparison(Document):
    """How a candidate does against one version."""

    pictures: int
    """Those of the shared classes, each predicted on both sides by a model that did not train on it."""
    out_of_fold: int = 0
    """How many of them are the candidate's training pictures."""
    difference: Difference | None
    """The scores as counted. None when the pictures cover fewer than two classes."""
    gain: Estimate | None = None
    """The same difference, estimated from the Brier score. This is what the gate goes by."""
    is_counted: bool = False
    """Whether the count ruled that estimate out, and took its place."""
    gains_alone: dict[str, Estimate] = Field(default_factory=dict)
    """That estimate on each test set alone, and under an empty name on the test split."""
    added: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    renamed: dict[str, str] = Field(default_factory=dict)
    """The candidate's name for each class that the version calls something else."""
    threshold_cost: float = 0.0
    """How much more of its score the candidate gives up to thresholds than the version does."""
    damage: Annotated[str | None, IF_ANY] = None
    """Why the version could not be scored at all."""


class ClassChange(Document):
    """What has become of one class since the current version's dataset. It goes by today's name."""

    label: str
    known: int
    """Its pictures then."""
    removed: int
    relabelled: int
    """Known pictures that have another class now, or of several labels no longer this one."""
    moved_to: dict[str, int]
    """How many of those have each other label, commonest first."""
    added: int
    """Its pictures that the model had under no label."""
    gained: int = Field(0, exclude_if=lambda count: not count)
    """With several labels, the pictures that have it now and were known not to."""
    recent: int = Field(0, exclude_if=lambda count: not count)
    """Known pictures that a recent version had added."""
    repaired: int = Field(0, exclude_if=lambda count: not count)
    """Those of them that have been removed."""

    @property
    def changed(self) -> int:
        return self.removed + self.relabelled + self.gained
