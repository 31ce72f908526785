"""A version as it is deployed, whether it lies in a store or in an exported folder."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import DESCRIPTION, EXPORTED, MODEL, Classifier
from imagepipeline.artifacts.conversions import find_converted, int8_of
from imagepipeline.artifacts.decisions import Decision, Threshold, Unknown
from imagepipeline.artifacts.exports import key_of_files
from imagepipeline.artifacts.novelty import NOVELTY
from imagepipeline.artifacts.registry import Registry, model_names
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Document, Json
from imagepipeline_data.storage.outputs import Output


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
    job: Json = field(default_factory=dict, compare=False)
    """The settings that trained it. An exported folder does not tell them."""
    version: Version | None = field(default=None, compare=False)
    """None for an exported folder."""

    @classmethod
    def find(cls, model: str | os.PathLike[str], version: int | None, store: str | None) -> Release:
        """A name never holds a slash. It also means a folder that is an export, unless a store or a version
        is given and the store has such a model.
        """
        text = os.fspath(model)
        if isinstance(model, str) and "/" not in text and text not in (".", ".."):
            is_export = Path(text, EXPORTED).exists()
            if not is_export or ((store or version) and text in model_names(Store.at(store))):
                return cls.of(Registry(Store.at(store), text).version(version))
        found = cls.exported_to(Location.parse(text))
        if version not in (None, found.number):
            raise UserError(f"{text} holds version {found.number}, not {version}. Name the model instead.")
        return found

    @classmethod
    def of(cls, version: Version) -> Release:
        told = version.describe(), version.facts.job
        return cls(version.name, version.number, version.classifier, version.decision, *told, version)

    @classmethod
    def exported_to(cls, folder: Location) -> Release:
        if not (file := folder / EXPORTED).exists():
            raise UserError(f"{folder} has no {EXPORTED}. Give a folder from `imagepipeline models export`.")
        files = Output.open(folder, EXPORTED)
        facts = _Exported.parse(described := files.summary, file)
        if files.has(DESCRIPTION):
            files.check(DESCRIPTION)
            classifier = Classifier.open(folder)
        else:  # As format 1 exported it. Its model.keras applies the temperature itself.
            classifier = Classifier(folder, key_of(described), facts.classes, facts.image, 1.0, None)
        decision = Decision.stored(facts.classes, facts.threshold, facts.unknown, facts.thresholds)
        return cls(facts.name, facts.version, classifier, decision, described)

    def runnable_files(self) -> list[str]:
        """Returns the files that an exported folder's model is loaded from."""
        files, converted = self.classifier.files, find_converted(self.classifier)
        graphs = converted or filter(None, [int8_of(self.classifier)])
        names = {graph.name for graph in graphs} | {
            *filter(files.has, (NOVELTY, *([] if converted else [MODEL])))
        }
        return sorted(path for name in names for path in files.paths(name))

    def in_store_of(self, run: Run) -> Classifier:
        """Returns the classifier, or for an exported folder a copy that the run's workers can reach.

        The copy is named after its bytes. It shares its backbone's features only if checksums vouch for it.
        """
        classifier = self.classifier
        if classifier.store:
            return classifier
        files, paths = classifier.files, self.runnable_files()
        for path in paths:
            files.check(path)
        key = key_of(
            key_of_files(classifier.folder / path for path in paths), classifier.recipe.key, classifier.task
        )

        backbone_key = classifier.backbone_key if files.files else None

        def write(draft: Location) -> Json:
            for path in paths:
                files.copy_to(path, draft / path)
            replace(classifier, folder=draft, key=key, weights=None, backbone_key=backbone_key).describe()
            return {}

        return Classifier.open(run.store.build(run.pin(layout.CONVERSIONS.at(run.store, key)), write).folder)
