"""What a model says about pictures that it did not train on: out of fold, or as it ships."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.refitting import honest_out_of_fold
from imagepipeline.runtime.predictions import SCHEMA, Request, read_predictions
from imagepipeline_data.splits.duplicates import near_any
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.storage import Store


@dataclass(frozen=True)
class HeldOutPredictor:
    store: Store
    classifier: Classifier
    out_of_fold: pa.Table
    """In the predictions' `SCHEMA`. It is empty for a model that was trained in steps."""

    @classmethod
    def of(cls, run: Run, version: Version | None = None, groups: pa.Table | None = None) -> Self:
        """Stands for this version, or else for the run's candidate. `groups` are those of today's dataset."""
        classifier = version.classifier if version else Classifier.open(run.output("train"))
        rows = honest_out_of_fold(run, version, groups) if version else classifier.out_of_fold()
        if rows is None:
            return cls(run.store, classifier, SCHEMA.empty_table())
        rows = rows.append_column("error", pa.nulls(len(rows), pa.string()))
        return cls(run.store, classifier, rows.select(SCHEMA.names).cast(SCHEMA))

    def is_out_of_fold(self, pictures: pa.Table) -> np.ndarray:
        return np.asarray(pc.is_in(pictures["sha1"], self.out_of_fold["sha1"]))

    def without_leaks(self, pictures: pa.Table) -> pa.Table:
        """Drops the pictures that only a model that has seen them or a near-copy could predict."""
        keep = self.is_out_of_fold(pictures).copy()
        keep[~keep] = ~seen_by(self.classifier, pictures.filter(~keep))
        return pictures.filter(keep)

    def request(self, pictures: pa.Table) -> Request:
        """Returns what `ensure_predicted` must be asked before these pictures can be read."""
        return self.classifier, pictures.filter(~self.is_out_of_fold(pictures))

    def read(self, pictures: pa.Table) -> pa.Table:
        """Returns the predictions in the pictures' order."""
        shipped = read_predictions(self.store, self.classifier, self.request(pictures)[1]["sha1"])
        known = pa.concat_tables([self.out_of_fold, pa.Table.from_batches(shipped, SCHEMA)])
        return known.take(pc.index_in(pictures["sha1"], known["sha1"]))


def seen_by(classifier: Classifier, pictures: pa.Table) -> np.ndarray:
    """Which pictures, or near-copies of them, went into this model or one that it was started from."""
    return are_among(pictures, *classifier.fingerprinted()) if len(pictures) else np.zeros(0, bool)


def are_among(pictures: pa.Table, sha1s: pa.ChunkedArray, fingerprints: Fingerprints) -> np.ndarray:
    """Finds the same files and near-copies. The table has `sha1`, and `fingerprint` where it is known."""
    found, own = np.array(pc.is_in(pictures["sha1"], sha1s)), pictures["fingerprint"]
    found[np.asarray(own.is_valid())] |= near_any(Fingerprints.of(own.drop_null()), fingerprints)
    return found
