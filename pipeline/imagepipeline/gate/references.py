"""Scores versions on a run's test pictures, and stores how the candidate compares with each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import METRICS, TEST_PREDICTIONS, comparison_folder
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import Comparison, Metrics
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.renames import names_in
from imagepipeline.tasks import task_of
from imagepipeline.tasks.predictions import LabelledPredictions, joined
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import read_table, write_table
from imagepipeline_data.storage.outputs import Output


@dataclass(frozen=True)
class ReferenceVersion:
    """A version that the candidate is held against."""

    version: Version
    names: dict[str, str]
    """The candidate's name for each of the version's classes. Merged classes share one."""

    def shared_pictures(self, test: pa.Table) -> pa.Table:
        """Returns the test pictures that this version can be right or wrong about."""
        labelling = task_of(self.version.classifier.task).labelling
        return test.filter(labelling.is_scorable(test["label"], self.names.values()))

    def folder(self, run: Run, evaluation: Location) -> Location:
        return comparison_folder(run, evaluation, self.version, self.names)


def references_of(
    run: Run, registry: Registry, history: History
) -> tuple[list[ReferenceVersion], dict[int, str]]:
    """The baselines and the current version, or none if the run's data is too old for scores to matter.

    Those that cannot be compared are returned apart, with the reason by their number.
    """
    if history.current is None or history.is_older_than(history.current, run.as_of):
        return [], {}
    versions = [registry.version_in(history, number) for number in history.references]
    obstacles = {each.number: obstacle for each in versions if (obstacle := _obstacle(run, history, each))}
    classes = Classifier.open(run.output("train")).classes
    latest = {} if history.current in obstacles else names_in(run.job, classes, versions[-1])

    def reference(version: Version) -> ReferenceVersion:
        today = {label: history.name_today(label, version.number) for label in version.classifier.classes}
        return ReferenceVersion(version, {label: latest.get(name, name) for label, name in today.items()})

    return [reference(each) for each in versions if each.number not in obstacles], obstacles


def _obstacle(run: Run, history: History, version: Version) -> str | None:
    """Damage is an error, unless an override is to get past it."""
    if history.may_override(run.job.promote.override) and (damage := version.damage()):
        return str(damage)
    if (task := version.classifier.task) != run.job.task:
        return f"that version's task is {task}, and this job's is {run.job.task}."
    return None


def seen_by(classifier: Classifier, pictures: pa.Table) -> np.ndarray:
    """Which pictures, or near-copies of them, went into this model or one that it was started from."""
    from imagepipeline_data.splits.duplicates import near_any

    trained_on = classifier.trained_on()
    same = pc.is_in(pictures["sha1"], trained_on["sha1"]).to_numpy(zero_copy_only=False)
    return same | near_any(
        pictures["fingerprint"].to_pylist(), trained_on["fingerprint"].drop_null().to_pylist()
    )


def unscored(
    run: Run, evaluation: Location, references: Sequence[ReferenceVersion]
) -> list[ReferenceVersion]:
    return [each for each in references if not run.store.finished(each.folder(run, evaluation))]


def store_comparison(
    run: Run, evaluation: Location, reference: ReferenceVersion, predictions: pa.Table
) -> None:
    """`predictions` are the reference's, for its `shared_pictures`."""
    candidate, version = Classifier.open(run.output("train")), reference.version
    task = task_of(candidate.task)

    def write(draft: Location) -> Comparison:
        write_table(draft / TEST_PREDICTIONS, predictions)
        rows = reference.shared_pictures(read_table(evaluation / TEST_PREDICTIONS))
        old_labels = renamed(
            rows.select(["label"]), {new: old for old, new in reference.names.items()}, task.labelling
        )
        theirs = task.predictions.of(version.decision, joined(old_labels, predictions))
        rows = rows.filter(pc.is_null(predictions["error"]))
        ours = task.predictions.of(Metrics.read(evaluation / METRICS).decision(candidate.classes), rows)
        fair = ~(rows["seen"].to_numpy(zero_copy_only=False) | seen_by(version.classifier, rows))
        return _comparison(ours[fair], theirs[fair], reference.names)

    run.store.build(reference.folder(run, evaluation), write)


def _comparison(ours: LabelledPredictions, theirs: LabelledPredictions, names: dict[str, str]) -> Comparison:
    classes, known = set(ours.decision.classes), set(names.values())
    shipped, uncut = (
        ours.against(theirs, names),
        ours.without_abstention().against(theirs.without_abstention(), names),
    )
    return Comparison(
        pictures=len(ours),
        difference=shipped,
        added=tuple(sorted(classes - known)),
        lost=tuple(sorted(known - classes)),
        renamed={old: new for old, new in names.items() if old != new},
        threshold_cost=uncut.value - shipped.value if shipped and uncut else 0.0,
    )


def ensure_comparisons(run: Run, registry: Registry, history: History) -> tuple[dict[int, Comparison], Work]:
    """Returns the comparisons by version. Launches a task to score one that became current since."""
    evaluation, work = run.output("evaluate"), Work()
    references, obstacles = references_of(run, registry, history)
    if late := unscored(run, evaluation, references):
        from imagepipeline.runtime.predictions import predict_pictures

        test = read_table(evaluation / TEST_PREDICTIONS, ["sha1", "label"])
        requests = [(each.version.classifier, each.shared_pictures(test)) for each in late]
        tables, work = predict_pictures(run, "evaluate", requests)
        for reference, predictions in zip(late, tables, strict=True):
            store_comparison(run, evaluation, reference, predictions)
    found = {
        each.version.number: Output.open(each.folder(run, evaluation)).summary_as(Comparison)
        for each in references
    }
    for number, obstacle in obstacles.items():
        found[number] = Comparison(pictures=0, difference=None, damage=obstacle)
    return found, work
