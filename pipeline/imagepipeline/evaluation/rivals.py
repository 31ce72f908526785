"""Scores versions on a run's test pictures, and stores how the candidate compares with each."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import TEST_PREDICTIONS, comparison_folder
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import Comparison
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.evaluation.answers import Answers, joined
from imagepipeline.evaluation.comparison import paired_difference
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import read_table, write_table
from imagepipeline_data.storage.outputs import Output


def rivals_of(run: Run, registry: Registry, history: History) -> tuple[list[Version], dict[int, Damaged]]:
    """The baselines and the current version, or none if the run's data is too old for scores to matter.

    An override is the way past a damaged version, so with one the damaged are returned apart, by number.
    """
    if history.current is None or history.is_older_than(history.current, run.as_of):
        return [], {}
    versions = [registry.version_in(history, number) for number in history.rivals]
    damaged = {
        each.number: damage for each in versions if run.job.promote.override and (damage := each.damage())
    }
    return [each for each in versions if each.number not in damaged], damaged


def seen_by(classifier: Classifier, pictures: pa.Table) -> np.ndarray:
    """Which pictures, or near-copies of them, went into this model or one that it was started from."""
    from imagepipeline_data.splits.duplicates import near_any

    trained_on = classifier.trained_on()
    same = pc.is_in(pictures["sha1"], trained_on["sha1"]).to_numpy(zero_copy_only=False)
    return same | near_any(pictures["fingerprint"].to_pylist(), trained_on["fingerprint"].to_pylist())


def unscored(run: Run, evaluation: Location, versions: Sequence[Version]) -> list[Classifier]:
    rivals = {version.classifier.identity: version.classifier for version in versions}
    return [
        each for each in rivals.values() if not run.store.finished(comparison_folder(run, evaluation, each))
    ]


def shared_pictures(test: pa.Table, rival: Classifier) -> pa.Table:
    """Returns the test pictures whose class the rival knows."""
    return test.filter(pc.is_in(test["label"], pa.array(rival.classes)))


def store_comparison(run: Run, evaluation: Location, rival: Classifier, predictions: pa.Table) -> None:
    """`predictions` are the rival's, for its `shared_pictures`."""
    candidate = Classifier.open(run.output("train"))

    def write(draft: Location) -> Comparison:
        write_table(draft / TEST_PREDICTIONS, predictions)
        ours = shared_pictures(read_table(evaluation / TEST_PREDICTIONS), rival)
        theirs = joined(ours.select(["label"]), predictions)
        ours = ours.filter(pc.is_null(predictions["error"]))
        fair = ~(ours["seen"].to_numpy(zero_copy_only=False) | seen_by(rival, ours))
        answers = Answers.of(candidate.classes, ours)[fair], Answers.of(rival.classes, theirs)[fair]
        shared = set(candidate.classes) & set(rival.classes)
        difference = paired_difference(answers[0].truth, *(each.right_among(shared) for each in answers))
        added, lost = (tuple(sorted(set(model.classes) - shared)) for model in (candidate, rival))
        return Comparison(pictures=int(fair.sum()), difference=difference, added=added, lost=lost)

    run.store.build(comparison_folder(run, evaluation, rival), write)


def compare(run: Run, registry: Registry, history: History) -> tuple[dict[int, Comparison], Work]:
    """The stored comparisons, by version. One that became current after evaluate is scored now."""
    evaluation, work = run.output("evaluate"), Work()
    versions, damaged = rivals_of(run, registry, history)
    if rivals := unscored(run, evaluation, versions):
        from imagepipeline.scoring.predictions import predict_pictures

        test = read_table(evaluation / TEST_PREDICTIONS, ["sha1", "label"])
        tables, work = predict_pictures(
            run, "evaluate", [(each, shared_pictures(test, each)) for each in rivals]
        )
        for rival, predictions in zip(rivals, tables, strict=True):
            store_comparison(run, evaluation, rival, predictions)
    folders = {version.number: comparison_folder(run, evaluation, version.classifier) for version in versions}
    found = {number: Output.open(folder).summary_as(Comparison) for number, folder in folders.items()}
    for number, damage in damaged.items():
        found[number] = Comparison(pictures=0, difference=None, damage=str(damage))
    return found, work
