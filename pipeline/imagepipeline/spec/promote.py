"""The `promote` section of a job."""

import importlib.util
import unicodedata
from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.settings import Settings

DEFAULT_MAX_CHANGED = 0.3

Share = Annotated[float, Field(ge=0, le=1)]
Label = Annotated[str, AfterValidator(lambda text: unicodedata.normalize("NFC", text))]


class Floors(Settings):
    """What a model must reach on one set of test pictures, whatever earlier versions did."""

    min_balanced_accuracy: Share = 0.0
    """The floor for the mean of the classes' recalls."""
    min_recall: Share = 0.0
    """The floor for every class. A class fails only when its whole 95% interval lies below."""
    min_class_recall: dict[Label, Share] = Field(default_factory=dict)
    """Floors for named classes, in place of `min_recall`."""
    min_test_pictures: PositiveInt = 1
    """With fewer pictures than this, no score is believed."""
    min_class_test_pictures: PositiveInt = 5
    """With fewer pictures of a class, its recall is not believed, and a floor for it fails."""


class DetectorSettings(Settings):
    label: Label = Field(alias="class")
    """The class to detect."""
    precision: float = Field(gt=0, lt=1)
    """The share of flagged pictures that should be right."""
    prevalence: float = Field(gt=0, lt=1)
    """The share of real traffic that belongs to the class."""
    required: bool = False
    """Reject a model that is not shown to reach the precision. Otherwise the verdict only says so."""


class MlflowSettings(Settings):
    tracking_uri: str = Field(min_length=1)
    """The server's address."""
    experiment: str | None = None
    """The experiment to log to. The default is the job's name."""
    with_records: bool = False
    """Also send the report, and the other files that list or show pictures."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"tracking_uri": value} if isinstance(value, str) else value


class PromoteSettings(Floors):
    min_test_pictures: PositiveInt = 30
    """With fewer pictures than this, no score is believed."""
    margin: Share = 0.02
    """How much balanced accuracy, or mean F1 of several labels, a candidate may lose against a version."""
    max_changed: Share = DEFAULT_MAX_CHANGED
    """The share of a class's pictures that may vanish or change label from one version to the next.

    1 lets one such change through. If it is left on after that, the default applies.
    """
    retired: tuple[Label, ...] = ()
    """Classes that the model may lose."""
    test_sets: dict[Label, Floors] = Field(default_factory=dict)
    """The job's extra test sets that join the comparison, by name, each with its floors."""
    detector: DetectorSettings | None = None
    """Choose a threshold at which one class is flagged with a given precision."""
    detectors: tuple[DetectorSettings, ...] = Field((), exclude_if=lambda detectors: not detectors)
    """With several labels, a target for each label that needs one."""
    unknown: float | None = Field(None, ge=0.5, lt=1)
    """Label a picture `unknown` if its novelty is above this. The gate counts that as a miss."""
    override: str | None = Field(None, pattern=r"\S")
    """Why the candidate should be promoted even if it fails the gate. One reason overrides once."""
    alert_after: PositiveInt | None = 3
    """A scheduled DAG's `alert` fails after this many rejections in a row, or if pictures were held back."""
    mlflow: MlflowSettings | None = None
    """Also log runs and versions to this MLflow server."""

    @property
    def targets(self) -> list[DetectorSettings]:
        return [*([self.detector] if self.detector else []), *self.detectors]

    @property
    def targeted(self) -> list[tuple[str, str]]:
        """The setting that names each target's class, and that class."""
        return [
            ("promote.detector.class" if each is self.detector else "promote.detectors", each.label)
            for each in self.targets
        ]

    @model_validator(mode="after")
    def _one_target_for_a_label(self) -> Self:
        labels = [each.label for each in self.targets]
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(
                f'"{twice[0]}" has two detector targets, and can have only one threshold. Keep one.'
            )
        return self

    def check_against(self, classes: Collection[str], test_sets: Collection[str]) -> None:
        """Refuses names that the data does not have, since a misspelt floor would hold nothing."""
        named = [("promote.min_class_recall", label) for label in self.min_class_recall] + self.targeted
        for name, floors in self.test_sets.items():
            if name not in test_sets:
                fix = did_you_mean(name, test_sets) or "Describe it under test_sets."
                raise UserError(f'promote.test_sets: the job has no test set "{name}". {fix}')
            setting = f"promote.test_sets.{name}.min_class_recall"
            named += [(setting, label) for label in floors.min_class_recall]
        for setting, label in named:
            if label not in classes:
                raise UserError(f'{setting}: there is no class "{label}". {did_you_mean(label, classes)}')
        if self.mlflow and not importlib.util.find_spec("mlflow"):
            raise UserError("promote.mlflow needs MLflow. Install ImagePipeline with its `mlflow` extra.")
