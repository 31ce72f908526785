"""Compares a candidate with one version, on tables of their held-out predictions."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.metrics import Comparison
from imagepipeline.gate.gain import Gain, paired_gain
from imagepipeline.tasks import LearningTask
from imagepipeline.tasks.predictions import joined
from imagepipeline_data.sources.labelling import Labelling, Labels
from imagepipeline_data.sources.labels import renamed


def labelled_alike(
    pictures: pa.Table, then: pa.Table, shared: Collection[str], labelling: Labelling
) -> np.ndarray:
    """Returns which pictures to compare on: those that `then`, a version's manifest, labels the same.

    On any other the candidate would be right by its own word. But a version that has less than half of the
    dataset cannot speak for it, and then all count. Both tables have today's names for the classes.
    """

    def among_shared(labels: Labels) -> Labels:
        others = set(pc.unique(labelling.members(labels).names).to_pylist()).difference(shared)
        return labelling.renamed(labels, dict.fromkeys(others))

    was = among_shared(then["label"]).take(pc.index_in(pictures["sha1"], then["sha1"]))
    is_alike = np.asarray(pc.equal(among_shared(pictures["label"]), was).fill_null(False))
    return is_alike | (2 * is_alike.sum() < len(pictures))


def compare(
    task: LearningTask,
    rows: pa.Table,
    decision: Decision,
    predictions: pa.Table,
    their_decision: Decision,
    names: Mapping[str, str],
) -> Comparison:
    """`rows` have a label, a `duplicate_group`, a `test_set` and the candidate's predictions.

    `test_set` is empty for the test split, and null out of fold. `predictions` are the version's for the
    same pictures, and `names` has the candidate's name for each of its classes.
    """
    classes, known = set(decision.classes), set(names.values())
    added, lost = tuple(sorted(classes - known)), tuple(sorted(known - classes))
    renames = {old: new for old, new in names.items() if old != new}
    old_names = dict.fromkeys(added) | {new: old for old, new in names.items()}
    their_rows = joined(renamed(rows.select(["label"]), old_names, task.labelling), predictions)
    rows = rows.filter(pc.is_null(predictions["error"]))
    ours, theirs = task.predictions.of(decision, rows), task.predictions.of(their_decision, their_rows)
    groups = pc.index_in(rows["duplicate_group"], rows["duplicate_group"]).to_numpy()

    def gain_on(chosen: np.ndarray) -> Gain | None:
        present = pc.unique(task.labelling.members(rows["label"].filter(chosen)).names).to_pylist()
        if len(known.intersection(present)) < 1 + task.labelling.is_exclusive:
            return None
        return paired_gain(ours[chosen], theirs[chosen], names, groups[chosen])

    whole = gain_on(np.ones(len(rows), bool))
    parts = {
        name: gain_on(np.asarray(pc.equal(rows["test_set"], name).fill_null(False)))
        for name in pc.unique(rows["test_set"]).drop_null().to_pylist()
    }
    return Comparison(
        pictures=len(rows),
        out_of_fold=rows["test_set"].null_count,
        difference=whole and whole.counted,
        gain=whole and whole.estimate,
        is_counted=bool(whole and whole.is_counted),
        gains_alone={name: gain.estimate for name, gain in parts.items() if gain},
        added=added,
        lost=lost,
        renamed=renames,
        threshold_cost=whole.threshold_cost if whole else 0.0,
    )
