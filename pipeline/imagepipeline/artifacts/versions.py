"""A version: a promoted model with everything needed to deploy it, extend it and account for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.backbones import damage_in
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    BACKBONE_ONNX,
    HEAD_ONNX,
    HEAD_WEIGHTS,
    INT8,
    MODEL,
    ONNX,
    OUT_OF_FOLD,
    TRAINED_ON,
    WARM_START_HEAD,
    Classifier,
)
from imagepipeline.artifacts.decisions import Decision, Threshold, Unknown
from imagepipeline.artifacts.jobs import Secrets, redact, thaw
from imagepipeline.artifacts.metrics import Headlines
from imagepipeline.artifacts.novelty import NOVELTY
from imagepipeline.spec import Job
from imagepipeline_data.dataset import MANIFEST
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import IF_ANY, Document, Json, read_table
from imagepipeline_data.storage.outputs import SUMMARY, Output

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

SAVED_MODEL = "saved_model"
CARD = "MODEL_CARD.md"
ATTRIBUTION = "attribution.csv"

SAMPLE = "sample.parquet"
"""Says where the originals of some test pictures are. Exported forms are checked on those."""

PRUNED = "pruned.json"
OLD_HEAD = "head.keras"
"""Formats 1 and 2 stored this, the SavedModel and the credits in each version."""
MODEL_FILES = (
    *(ARCHITECTURE, HEAD_WEIGHTS, MODEL, BACKBONE_ONNX, HEAD_ONNX, NOVELTY, SAMPLE),
    *(OUT_OF_FOLD, WARM_START_HEAD),
    *(OLD_HEAD, ONNX, INT8, SAVED_MODEL, ATTRIBUTION),
)
"""What `models prune` frees."""
_SAVED_MODEL_FILES = (
    "saved_model.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)
_OTHER_FILES = (
    TRAINED_ON,
    MANIFEST,
    CARD,
    ATTRIBUTION,
    *(f"{SAVED_MODEL}/{each}" for each in _SAVED_MODEL_FILES),
)


class DatasetFacts(Document):
    key: str
    images: int


class VersionFacts(Document):
    job: Json
    """Format 1 kept the job's secrets in here."""
    has_secrets: bool = False
    run: str
    as_of: str
    dataset: DatasetFacts
    code: dict[str, str | None]
    metrics: Headlines
    threshold: Threshold | None
    unknown: Unknown | None = None
    thresholds: Annotated[dict[str, float] | None, IF_ANY] = None
    details: Json
    """What the source wanted kept."""


class Pruned(Document):
    at: datetime
    weights: str | None
    """Kept so that a rollback goes on barring them."""


@dataclass(frozen=True)
class Version:
    store: Store
    name: str
    number: int
    folder: Location
    as_of: datetime
    """How recent its data is."""
    promoted_at: datetime
    report: Location

    @cached_property
    def files(self) -> Output:
        return Output.open(self.folder)

    @cached_property
    def facts(self) -> VersionFacts:
        return self.files.summary_as(VersionFacts)

    @cached_property
    def job(self) -> Job:
        """The job as far as this release can read it. Do not run it: it may lack its secrets."""
        return thaw(self.facts.job, self.folder / SUMMARY)[0]

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier.open(self.folder)

    @property
    def decision(self) -> Decision:
        facts = self.facts
        return Decision.stored(self.classifier.classes, facts.threshold, facts.unknown, facts.thresholds)

    @property
    def is_pruned(self) -> bool:
        return (self.folder / PRUNED).exists()

    @property
    def secrets_file(self) -> Location:
        return layout.SECRETS.at(self.store, self.name, self.folder.name)

    def job_with_secrets(self) -> Job:
        hidden = Secrets.read_private(self.secrets_file) if self.facts.has_secrets else None
        return thaw(self.facts.job, self.folder / SUMMARY, hidden)[0]

    def public_job(self) -> Json:
        return redact(self.job)[0]

    def manifest(self, columns: Sequence[str] | None = None, chosen: np.ndarray | None = None) -> pa.Table:
        """A `fingerprint` comes from the ledger, and is null if that has been lost."""
        from imagepipeline_data.splits.ledger import with_fingerprints

        rows = read_table(self.folder / MANIFEST, columns, chosen)
        return with_fingerprints(rows, self.store, self.name) if "fingerprint" in (columns or ()) else rows

    def weights_key(self) -> str | None:
        return Pruned.read(self.folder / PRUNED).weights if self.is_pruned else self.classifier.weights_key()

    def require_model(self) -> Version:
        if self.is_pruned:
            raise UserError(
                f'Version {self.number} of "{self.name}" has been pruned, so it has no model any more. '
                f"Choose another: `imagepipeline models list {self.name}` shows them."
            )
        return self

    def check(self, *, quick: bool = False) -> None:
        """Raises Damaged. A quick check goes by the files' sizes, which format 1 does not have."""
        self.check_own_files(quick=quick)
        for folder in () if self.is_pruned else self.classifier.stored_backbones().values():
            if damage := damage_in(folder, quick=quick):
                raise damage

    def check_own_files(self, *, quick: bool = False) -> None:
        files = self.files
        if self.is_pruned:
            Pruned.read(self.folder / PRUNED)
            freed = {path for name in MODEL_FILES for path in files.paths(name)}
            kept = files.files and {path: each for path, each in files.files.items() if path not in freed}
            files = replace(files, files=kept)
        elif files.files is None:
            files.require(MODEL, *([OLD_HEAD] if self.classifier.backbone_key else []), *_OTHER_FILES)
        if quick and files.files:
            files.check_sizes()
        else:
            files.check()

    def damage(self) -> Damaged | None:
        try:
            self.check()
        except Damaged as damage:
            return damage
        return None

    def describe(self) -> Json:
        """Plain values that are fit to publish. The job is left out: it names a site's hosts and paths."""
        facts = self.facts.model_copy(update={"threshold": self.decision.threshold}).as_json()
        published = ("threshold", "thresholds", "unknown", "metrics", "dataset", "run", "code")
        return {
            "name": self.name,
            "version": self.number,
            "as_of": self.as_of.isoformat(),
            "promoted_at": self.promoted_at.isoformat(),
            "classes": list(self.classifier.classes),
            "image": self.classifier.recipe.model_dump(mode="json"),
            "precision": self.classifier.precision,
            **{key: facts["job"][key] for key in ("task",) if key in facts["job"]},
            **{key: facts[key] for key in published if key in facts},
        }
