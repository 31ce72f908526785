"""Scores, as `metrics.json` holds them and the gate reads them."""

from typing import Annotated, Literal

from pydantic import Field

from imagepipeline_data.storage.documents import IF_ANY, Document

UNSURE = "unsure"


class Estimate(Document):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float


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


class Cell(Document):
    """One cell of the confusion matrix."""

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


class Headline(Document):
    """The few plain numbers that a run's result carries."""

    accuracy: float | None
    balanced_accuracy: float | None
    auc: float | None
    pictures: int


class Scores(Document):
    """A model's scores on one set of pictures. With no pictures, there are only the two counts."""

    pictures: int
    not_finite: int
    accuracy: Estimate | None = None
    balanced_accuracy: Estimate | None = None
    auc: Estimate | None = None
    macro: Averages | None = None
    weighted: Averages | None = None
    classes: dict[str, ClassScores] = Field(default_factory=dict)
    """Only the classes that have pictures here."""
    confusion: list[Cell] = Field(default_factory=list)
    calibration: Calibration | None = None

    @property
    def headline(self) -> Headline:
        accuracy, balanced, auc = (
            each.value if each else None for each in (self.accuracy, self.balanced_accuracy, self.auc)
        )
        return Headline(accuracy=accuracy, balanced_accuracy=balanced, auc=auc, pictures=self.pictures)


class ExtraScores(Scores):
    """The scores on one of the job's extra test sets."""

    listed: int
    unknown_classes: list[str]


class Threshold(Document):
    """A detector names the class `label` only from this `score` up. Other classes are named as usual."""

    label: str
    score: float

    def label_for(self, label: str, score: float) -> str:
        return UNSURE if label == self.label and score < self.score else label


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


class Metrics(Document):
    test: Scores
    unseen: Scores | None
    """The scores on the test pictures that the model has not met, if a warm start has met some."""
    test_sets: dict[str, ExtraScores]
    detector: Detector | None
    threshold: Threshold | None
    cross_validation: CrossValidation | None

    @property
    def headlines(self) -> Headlines:
        extra = {name: scores.headline for name, scores in self.test_sets.items()}
        return Headlines(
            **dict(self.test.headline), test_sets=extra or None, cross_validation=self.cross_validation
        )


class Difference(Document):
    """Two models' balanced accuracies on the same pictures."""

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
    """Test pictures of the shared classes that neither model has seen."""
    difference: Difference | None
    """None when those pictures cover fewer than two classes."""
    added: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    damage: Annotated[str | None, IF_ANY] = None
    """Why the version could not be scored at all."""
