"""A version: a promoted model with everything needed to deploy it, extend it and account for it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from imagepipeline.model.classifier import Classifier
from imagepipeline.spec import Job
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.store import read_summary

SAVED_MODEL = "saved_model"
CARD = "MODEL_CARD.md"
ATTRIBUTION = "attribution.csv"
MANIFEST = "manifest.parquet"
"""A copy of the dataset's, so that the version outlives the shards."""

UNSURE = "unsure"


@dataclass(frozen=True)
class Threshold:
    """A detector names the class `label` only from this `score` up. Other classes are named as usual."""

    label: str
    score: float

    def label_for(self, label: str, score: float) -> str:
        return UNSURE if label == self.label and score < self.score else label


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    folder: Location
    as_of: datetime
    """How recent its data is."""
    promoted_at: datetime
    report: Location

    @cached_property
    def facts(self) -> Json:
        """`job`, `run`, `dataset`, `code`, `metrics`, `threshold` and the source's `details`."""
        return read_summary(self.folder)

    @cached_property
    def job(self) -> Job:
        return Job.model_validate(self.facts["job"])

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier.open(self.folder)

    @property
    def threshold(self) -> Threshold | None:
        return Threshold(**self.facts["threshold"]) if self.facts["threshold"] else None

    def describe(self) -> Json:
        """Plain values that are fit to publish. The job is left out, since it may hold a site's secrets."""
        return {
            "name": self.name,
            "version": self.number,
            "as_of": self.as_of.isoformat(),
            "promoted_at": self.promoted_at.isoformat(),
            "classes": list(self.classifier.classes),
            "image": self.classifier.recipe.model_dump(mode="json"),
            **{key: self.facts[key] for key in ("threshold", "metrics", "dataset", "run", "code")},
        }
