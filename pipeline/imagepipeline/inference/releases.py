"""A version as it is deployed, whether it lies in a store or in an exported folder."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from imagepipeline.artifacts.classifier import DESCRIPTION, Classifier
from imagepipeline.artifacts.decisions import Decision, Threshold, Unknown
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.versions import EXPORTED, Version
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Document, Json, read_json


class _Exported(Document):
    name: str
    version: int
    classes: tuple[str, ...]
    image: Recipe
    threshold: Threshold | None
    unknown: Unknown | None = None
    thresholds: dict[str, float] | None = None


@dataclass(frozen=True)
class Release:
    name: str
    number: int
    classifier: Classifier
    decision: Decision
    description: Json = field(compare=False)
    """As `Version.describe` gives it."""
    store: Store | None = field(default=None, compare=False)

    @classmethod
    def find(cls, model: str | os.PathLike[str], version: int | None, store: str | None) -> Release:
        """A name never holds a slash. It means a folder only if that is an export and no store is given."""
        text = os.fspath(model)
        is_path = "/" in text or not isinstance(model, str) or text in (".", "..")
        if not is_path and (store or version or not Path(text, EXPORTED).exists()):
            return cls.of(Registry(Store.at(store), text).version(version))
        found = cls.exported_to(Location.parse(text))
        if version not in (None, found.number):
            raise UserError(f"{text} holds version {found.number}, not {version}. Name the model instead.")
        return found

    @classmethod
    def of(cls, version: Version) -> Release:
        described = version.describe()
        return cls(
            version.name, version.number, version.classifier, version.decision, described, version.store
        )

    @classmethod
    def exported_to(cls, folder: Location) -> Release:
        if not (file := folder / EXPORTED).exists():
            raise UserError(f"{folder} has no {EXPORTED}. Give a folder from `imagepipeline models export`.")
        facts = _Exported.parse(described := read_json(file), file)
        if (folder / DESCRIPTION).exists():
            classifier = Classifier.open(folder)
        else:  # As format 1 exported it. Its model.keras applies the temperature itself.
            classifier = Classifier(folder, key_of(described), facts.classes, facts.image, 1.0, None)
        decision = Decision.stored(facts.classes, facts.threshold, facts.unknown, facts.thresholds)
        return cls(facts.name, facts.version, classifier, decision, described)
