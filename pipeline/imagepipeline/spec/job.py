"""The top level of a job."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator
from pydantic_core import to_jsonable_python

from imagepipeline.names import checked_name
from imagepipeline.spec.cluster import ClusterSettings
from imagepipeline.spec.model import ModelSettings
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline.spec.train import TrainSettings, check_training
from imagepipeline_data.beam.settings import PreprocessSettings
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.settings import PathSetting, Settings
from imagepipeline_data.sources.commons.settings import ClassName
from imagepipeline_data.sources.settings import SourceSettings

Name = Annotated[str, AfterValidator(checked_name)]


class Job(Settings):
    name: Name
    """The model's name in the registry. The default is the name of the job's file, or else of its source."""
    task: Literal["single_label", "multi_label"] = Field(
        "single_label", exclude_if=lambda task: task == "single_label"
    )
    """Whether a picture belongs to one class, or has any number of labels."""
    source: SourceSettings
    """Where the pictures are. Give one kind, or a bare path."""
    test_sets: dict[Name, SourceSettings] = Field(default_factory=dict)
    """Labelled pictures that are never trained on, and get scores of their own."""
    descriptions: dict[ClassName, Annotated[str, Field(pattern=r"\S")]] = Field(
        default_factory=dict, exclude_if=lambda descriptions: not descriptions
    )
    """What a class's name means, such as `a grey heron`, for `pick --classes` and a text-image backbone."""
    image: Recipe = Field(default_factory=Recipe)
    """How a file becomes pixels."""
    preprocess: PreprocessSettings = Field(default_factory=PreprocessSettings)
    """How the dataset is made."""
    model: ModelSettings = Field(default_factory=ModelSettings)
    """A backbone, or your own model."""
    train: TrainSettings = Field(default_factory=TrainSettings)
    """How the model is trained."""
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    """Where the work runs: in several processes, or on Hadoop."""
    promote: PromoteSettings = Field(default_factory=PromoteSettings)
    """What a candidate must show to become the current version."""
    schedule: str | None = None
    """A cron line or a preset such as `@weekly`. Airflow makes a DAG of each job that has one."""
    code: tuple[PathSetting, ...] = ()
    """Python files and packages that hold the job's hooks. They are shipped to containers."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Your own settings, for each hook that has a parameter called `params`."""

    def captions(self, classes: Sequence[str]) -> list[str]:
        """Returns the text by which a text-image backbone knows each class."""
        renamed = {self.source.rename.get(name, name): text for name, text in self.descriptions.items()}
        meanings = (
            self.descriptions.get(name) or renamed.get(name) or name.replace("_", " ") for name in classes
        )
        return [f"a photo of {meaning.strip(' .')}." for meaning in meanings]

    def check_descriptions(self, classes: Collection[str]) -> None:
        """Refuses a description of no class, since a misspelt one would do nothing."""
        for name in self.descriptions:
            if name not in classes:
                raise UserError(f'descriptions: there is no class "{name}". {did_you_mean(name, classes)}')

    @field_validator("params")
    @classmethod
    def _is_json(cls, params: dict[str, Any]) -> dict[str, Any]:
        """A hook gets the same values whether it runs in this process or reads the stored job."""
        return to_jsonable_python(params)

    @model_validator(mode="after")
    def _training_fits_the_cluster(self) -> Self:
        check_training(self.train, self.cluster)
        return self

    @model_validator(mode="after")
    def _settings_fit_the_task(self) -> Self:
        train, commons = self.train, self.source.commons
        if self.task == "single_label":
            for key, value in (
                ("source.separator", self.source.separator),
                ("source.blanks", self.source.blanks),
                ("promote.detectors", self.promote.detectors),
            ):
                if value:
                    raise ValueError(f"{key} is for several labels. Set task: multi_label, or leave it out.")
            return self
        for key, name in (("train.loss", train.loss), *(("train.metrics", each) for each in train.metrics)):
            if ":" not in name and ("categorical" in name or name.startswith("top_")):
                raise ValueError(
                    f"{key}: {name} takes one class for a picture, but task is multi_label. Leave it out."
                )
        if commons and commons.model_dump(include={"overlap"}, exclude_defaults=True):
            raise ValueError(
                "source.commons.overlap gives a file one class, but task is multi_label. Leave it out."
            )
        return self
