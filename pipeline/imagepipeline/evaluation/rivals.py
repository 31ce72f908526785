"""Scores versions on a run's test pictures, and stores how the candidate compares with each."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.evaluation.answers import Answers, joined
from imagepipeline.evaluation.comparison import Comparison, Difference, paired_difference
from imagepipeline.model.classifier import TRAINED_ON, Classifier
from imagepipeline.registry.history import History, Registry
from imagepipeline.registry.version import Version
from imagepipeline.runs import Run, Work
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_table, write_table
from imagepipeline_data.storage.store import read_summary

TEST_PREDICTIONS = "test.parquet"
"""In an evaluation: the test pictures, the candidate's predictions, and whether it has `seen` each."""


def rivals_of(run: Run, registry: Registry, history: History) -> list[Version]:
    """The baselines and the current version. None if the run's data is too old for scores to matter."""
    if history.current is None or run.as_of < history.fresh_as_of[history.current]:
        return []
    numbers = dict.fromkeys([*history.baselines, history.current])
    return [registry.version_in(history, number) for number in numbers]


def seen_by(classifier: Classifier, pictures: pa.Table) -> np.ndarray:
    """Which pictures, or near-copies of them, went into this model or one that it was started from."""
    from imagepipeline_data.splits.duplicates import near_any

    trained_on = read_table(classifier.folder / TRAINED_ON, ["sha1", "fingerprint"])
    same = pc.is_in(pictures["sha1"], trained_on["sha1"]).to_numpy(zero_copy_only=False)
    return same | near_any(pictures["fingerprint"].to_pylist(), trained_on["fingerprint"].to_pylist())


def comparison_folder(run: Run, evaluation: Location, rival: Classifier) -> Location:
    return run.pin(run.store / f"evaluations/{evaluation.name}-against-{rival.key}")


def unscored(run: Run, evaluation: Location, versions: Sequence[Version]) -> list[Classifier]:
    rivals = {version.classifier.key: version.classifier for version in versions}
    return [rival for rival in rivals.values() if not comparison_folder(run, evaluation, rival).exists()]


def shared_pictures(test: pa.Table, rival: Classifier) -> pa.Table:
    """What to ask a rival about."""
    return test.filter(pc.is_in(test["label"], pa.array(rival.classes)))


def store_comparison(run: Run, evaluation: Location, rival: Classifier, predictions: pa.Table) -> None:
    """`predictions` are the rival's, for its `shared_pictures`."""
    candidate = Classifier.open(run.output("train"))

    def write(draft: Location) -> Json:
        write_table(draft / TEST_PREDICTIONS, predictions)
        ours = shared_pictures(read_table(evaluation / TEST_PREDICTIONS), rival)
        theirs = joined(ours.select(["label"]), predictions)
        ours = ours.filter(pc.is_null(predictions["error"]))
        fair = ~(ours["seen"].to_numpy(zero_copy_only=False) | seen_by(rival, ours))
        answers = Answers.of(candidate.classes, ours)[fair], Answers.of(rival.classes, theirs)[fair]
        shared = set(candidate.classes) & set(rival.classes)
        difference = paired_difference(answers[0].truth, *(each.right_among(shared) for each in answers))
        added, lost = (tuple(sorted(set(model.classes) - shared)) for model in (candidate, rival))
        return asdict(Comparison(int(fair.sum()), difference, added, lost))

    run.store.build(comparison_folder(run, evaluation, rival), write)


def compare(run: Run, versions: Sequence[Version]) -> tuple[dict[int, Comparison], Work]:
    """The stored comparisons, by version. One that became current after evaluate is scored now."""
    evaluation, work = run.output("evaluate"), Work()
    if rivals := unscored(run, evaluation, versions):
        from imagepipeline.scoring.predictions import predict_pictures

        test = read_table(evaluation / TEST_PREDICTIONS, ["sha1", "label"])
        tables, work = predict_pictures(
            run, "evaluate", [(each, shared_pictures(test, each)) for each in rivals]
        )
        for rival, predictions in zip(rivals, tables, strict=True):
            store_comparison(run, evaluation, rival, predictions)
    folders = {version.number: comparison_folder(run, evaluation, version.classifier) for version in versions}
    return {number: _comparison(read_summary(folder)) for number, folder in folders.items()}, work


def _comparison(stored: Json) -> Comparison:
    difference = Difference(**stored["difference"]) if stored["difference"] else None
    return Comparison(stored["pictures"], difference, tuple(stored["added"]), tuple(stored["lost"]))
