"""Scores versions on a run's test pictures, and stores how the candidate compares with each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import METRICS, TEST_PREDICTIONS, comparison_folder
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import Comparison, Difference, Metrics
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.evaluation.answers import Answers, joined
from imagepipeline.evaluation.comparison import paired_difference
from imagepipeline.evaluation.renames import names_in
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import read_table, write_table
from imagepipeline_data.storage.outputs import Output


@dataclass(frozen=True)
class Rival:
    """A version that the candidate is held against."""

    version: Version
    names: dict[str, str]
    """The candidate's name for each of the version's classes. Merged classes share one."""

    def shared_pictures(self, test: pa.Table) -> pa.Table:
        """Returns the test pictures whose class this version knows."""
        return test.filter(pc.is_in(test["label"], pa.array(self.names.values())))

    def folder(self, run: Run, evaluation: Location) -> Location:
        return comparison_folder(run, evaluation, self.version, self.names)


def rivals_of(run: Run, registry: Registry, history: History) -> tuple[list[Rival], dict[int, Damaged]]:
    """The baselines and the current version, or none if the run's data is too old for scores to matter.

    An override is the way past a damaged version, so with one the damaged are returned apart, by number.
    """
    if history.current is None or history.is_older_than(history.current, run.as_of):
        return [], {}
    versions = [registry.version_in(history, number) for number in history.rivals]
    damaged = {
        each.number: damage for each in versions if run.job.promote.override and (damage := each.damage())
    }
    classes = Classifier.open(run.output("train")).classes
    latest = {} if history.current in damaged else names_in(run.job, classes, versions[-1])

    def rival(version: Version) -> Rival:
        today = {label: history.name_today(label, version.number) for label in version.classifier.classes}
        return Rival(version, {label: latest.get(name, name) for label, name in today.items()})

    return [rival(each) for each in versions if each.number not in damaged], damaged


def seen_by(classifier: Classifier, pictures: pa.Table) -> np.ndarray:
    """Which pictures, or near-copies of them, went into this model or one that it was started from."""
    from imagepipeline_data.splits.duplicates import near_any

    trained_on = classifier.trained_on()
    same = pc.is_in(pictures["sha1"], trained_on["sha1"]).to_numpy(zero_copy_only=False)
    return same | near_any(pictures["fingerprint"].to_pylist(), trained_on["fingerprint"].to_pylist())


def unscored(run: Run, evaluation: Location, rivals: Sequence[Rival]) -> list[Rival]:
    return [each for each in rivals if not run.store.finished(each.folder(run, evaluation))]


def store_comparison(run: Run, evaluation: Location, rival: Rival, predictions: pa.Table) -> None:
    """`predictions` are the rival's, for its `shared_pictures`."""
    candidate, version = Classifier.open(run.output("train")), rival.version

    def write(draft: Location) -> Comparison:
        write_table(draft / TEST_PREDICTIONS, predictions)
        rows = rival.shared_pictures(read_table(evaluation / TEST_PREDICTIONS))
        old_labels = renamed(rows.select(["label"]), {new: old for old, new in rival.names.items()})
        theirs = Answers.of(version.decision, joined(old_labels, predictions))
        rows = rows.filter(pc.is_null(predictions["error"]))
        ours = Answers.of(Metrics.read(evaluation / METRICS).decision(candidate.classes), rows)
        fair = ~(rows["seen"].to_numpy(zero_copy_only=False) | seen_by(version.classifier, rows))
        return _comparison(ours[fair], theirs[fair], rival.names)

    run.store.build(rival.folder(run, evaluation), write)


def _comparison(ours: Answers, theirs: Answers, names: dict[str, str]) -> Comparison:
    shared = set(ours.classes) & set(names.values())

    def difference(ours: Answers, theirs: Answers) -> Difference | None:
        return paired_difference(
            ours.truth,
            ours.right_among({label: label for label in shared}),
            theirs.right_among({old: new for old, new in names.items() if new in shared}),
        )

    shipped = difference(ours, theirs)
    uncut = difference(*(each.deciding(threshold=None, unknown=None) for each in (ours, theirs)))
    return Comparison(
        pictures=len(ours),
        difference=shipped,
        added=tuple(sorted(set(ours.classes) - shared)),
        lost=tuple(sorted(set(names.values()) - shared)),
        renamed={old: new for old, new in names.items() if old != new},
        threshold_cost=uncut.value - shipped.value if shipped and uncut else 0.0,
    )


def compare(run: Run, registry: Registry, history: History) -> tuple[dict[int, Comparison], Work]:
    """The stored comparisons, by version. One that became current after evaluate is scored now."""
    evaluation, work = run.output("evaluate"), Work()
    rivals, damaged = rivals_of(run, registry, history)
    if late := unscored(run, evaluation, rivals):
        from imagepipeline.scoring.predictions import predict_pictures

        test = read_table(evaluation / TEST_PREDICTIONS, ["sha1", "label"])
        requests = [(each.version.classifier, each.shared_pictures(test)) for each in late]
        tables, work = predict_pictures(run, "evaluate", requests)
        for rival, predictions in zip(late, tables, strict=True):
            store_comparison(run, evaluation, rival, predictions)
    found = {
        each.version.number: Output.open(each.folder(run, evaluation)).summary_as(Comparison)
        for each in rivals
    }
    for number, damage in damaged.items():
        found[number] = Comparison(pictures=0, difference=None, damage=str(damage))
    return found, work
