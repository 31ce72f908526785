"""A trained model in the store, as far as it can be known without TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass

from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import read_json, write_json

DESCRIPTION = "classifier.json"
MODEL = "model.keras"
"""From pixels of 0 to 255 to calibrated probabilities."""
HEAD = "head.keras"
"""From cached features to the same probabilities. Only beside a `backbone_key`."""
TRAINED_ON = "trained_on.parquet"
"""`sha1` and `fingerprint` of every picture that trained or tuned this model or a warm-start ancestor."""


@dataclass(frozen=True)
class Classifier:
    """The train stage's output is such a folder, and so is every version."""

    folder: Location
    key: str
    """The train key. It stays the same when the files are copied into a version."""
    classes: tuple[str, ...]
    recipe: Recipe
    temperature: float
    backbone_key: str | None
    """Names the feature cache that its backbone fills. None if the backbone was trained."""

    @classmethod
    def open(cls, folder: Location) -> Classifier:
        facts = read_json(folder / DESCRIPTION)
        recipe = Recipe.model_validate(facts["recipe"])
        return cls(
            folder, facts["key"], tuple(facts["classes"]), recipe, facts["temperature"], facts["backbone_key"]
        )

    def describe(self) -> None:
        facts = {**vars(self), "recipe": self.recipe.model_dump(mode="json")}
        write_json(self.folder / DESCRIPTION, {key: value for key, value in facts.items() if key != "folder"})
