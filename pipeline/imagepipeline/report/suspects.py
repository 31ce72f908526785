"""The pictures most likely mislabelled, by the word of models that never trained on them.

The test split is never searched: dropping what a model gets wrong there would only flatter its score.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.runs import Run
from imagepipeline.tasks.out_of_fold import OutOfFoldPredictions
from imagepipeline.tasks.probe import FOLDS
from imagepipeline.training.held_out import folds_of
from imagepipeline_data.cache import Cache
from imagepipeline_data.sources.dialects.suspects import EARLIER_ROUND, REPORTED
from imagepipeline_data.sources.labelling import labelling_of

_BATCH_BYTES = 8 << 20


def from_features(
    kind: type[OutOfFoldPredictions],
    pictures: pa.Table,
    classes: Sequence[str],
    cache: Cache,
    found: pa.Table,
) -> OutOfFoldPredictions:
    """`found` has each picture's row in the feature cache's index."""
    order = pc.sort_indices(found, [("segment", "ascending"), ("offset", "ascending")]).to_numpy()
    step = max(_BATCH_BYTES // found["length"][0].as_py(), 1)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(order), step):
            positions = order[start : start + step]
            values = b"".join(cache.read(found.take(positions)))
            yield positions, np.frombuffer(values, np.float32).reshape(len(positions), -1)

    # Copies share a fold, or one would vouch for the other's wrong label.
    folds = folds_of(pictures, FOLDS)
    return kind.from_features(pictures, classes, batches, folds)


def with_earlier_rounds(suspects: pa.Table, run: Run) -> pa.Table:
    """Appends what the job already corrects or excludes, so that the list can replace the one before it.

    Those pictures have no reported label, wherever they are in the list, so their rows count unedited too.
    """
    corrected = run.corrected()
    is_corrected = pc.is_in(suspects["key"], pa.array([row["key"] for row in corrected], pa.string()))
    suspects = suspects.append_column(REPORTED, pc.if_else(is_corrected, None, suspects["label"]))
    listed = set(suspects["key"].to_pylist())
    earlier = [row for row in corrected if row["key"] not in listed]
    labels = pa.array([row["label"] for row in earlier], pa.string())
    labels = labelling_of(run.job.task).renamed(labels, run.job.source.rename).to_pylist()
    rows = [
        row | {"label": label, "suggested": label, "split": EARLIER_ROUND}
        for row, label in zip(earlier, labels, strict=True)
    ]
    return pa.concat_tables([suspects, pa.Table.from_pylist(rows, suspects.schema)])
