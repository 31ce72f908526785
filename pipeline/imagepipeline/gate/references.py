"""Finds the versions that a candidate is held against, and stores how it compares with each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import comparison_folder
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import METRICS, Comparison, Metrics
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.comparison import compare, labelled_alike
from imagepipeline.gate.held_out import HeldOutPredictor
from imagepipeline.gate.renames import names_in
from imagepipeline.gate.reviewed import as_before_the_review
from imagepipeline.runtime.predictions import Request, ensure_predicted
from imagepipeline.tasks import task_of
from imagepipeline.tasks.predictions import joined
from imagepipeline_data.dataset import Dataset, first_of_each, one_per_group
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.outputs import Output

_COLUMNS = ["sha1", "label", "fingerprint", "duplicate_group", "test_set"]


@dataclass(frozen=True)
class ReferenceVersion:
    """A version that the run's candidate is held against."""

    run: Run
    version: Version
    names: dict[str, str]
    """The candidate's name for each of the version's classes. Merged classes share one."""

    def folder(self, evaluation: Location) -> Location:
        return comparison_folder(self.run, evaluation, self.version, self.names)

    def requests(self) -> list[Request]:
        """Returns what must be predicted before the two can be compared."""
        return [each.request(self._pictures) for each in self._predictors]

    def compare(self, evaluation: Location) -> Comparison:
        (ours, theirs), task = self._predictors, task_of(self.run.job.task)
        rows = joined(self._pictures, ours.read(self._pictures))
        decision = Metrics.read(evaluation / METRICS).decision(ours.classifier.classes)
        return compare(task, rows, decision, theirs.read(rows), self.version.decision, self.names)

    @cached_property
    def _predictors(self) -> tuple[HeldOutPredictor, HeldOutPredictor]:
        groups = Dataset.open(self.run.output("preprocess")).manifest(["sha1", "duplicate_group"])
        return HeldOutPredictor.of(self.run), HeldOutPredictor.of(self.run, self.version, groups)

    @cached_property
    def _pictures(self) -> pa.Table:
        """Every picture that both can be right or wrong about, and can predict without having learnt it."""
        ours, theirs = self._predictors
        return theirs.without_leaks(ours.without_leaks(self._comparable())).drop_columns("fingerprint")

    def _comparable(self) -> pa.Table:
        (ours, theirs), labelling = self._predictors, task_of(self.run.job.task).labelling
        shared = set(ours.classifier.classes).intersection(self.names.values())
        own = as_before_the_review(_own_pictures(self.run, ours, theirs), self.run)
        own, extra = (
            rows.filter(labelling.is_scorable(rows["label"], shared))
            for rows in (own, _extra_pictures(self.run))
        )
        then = renamed(self.version.manifest(["sha1", "label", "split"]), self.names, labelling)
        own = own.filter(labelled_alike(own, then, shared, labelling))
        learnt = then["sha1"].filter(pc.not_equal(then["split"], "test"))
        families = own["duplicate_group"].filter(pc.is_in(own["sha1"], learnt))
        own = own.filter(theirs.is_out_of_fold(own) | ~np.asarray(pc.is_in(own["duplicate_group"], families)))
        return first_of_each(pa.concat_tables([one_per_group(own), extra]), "sha1")


def _own_pictures(run: Run, candidate: HeldOutPredictor, version: HeldOutPredictor) -> pa.Table:
    """Returns the dataset's test pictures, and those that the candidate has predicted out of fold.

    One that both have predicted out of fold is never searched for leaks, and gets no fingerprint.
    """
    dataset = Dataset.open(run.output("preprocess"))
    rows = dataset.manifest(["key", "sha1", "split", "unscored"])
    is_conflict = pc.is_in(rows["key"], pa.array(dataset.conflicts(), pa.string()))
    is_test, is_ours = np.asarray(pc.equal(rows["split"], "test")), candidate.is_out_of_fold(rows)
    chosen = np.asarray(pc.and_not(rows["unscored"].is_null(), is_conflict)) & (is_test | is_ours)
    searched = chosen & ~(is_ours & version.is_out_of_fold(rows))
    fingerprints = Fingerprints.of(dataset.manifest(["fingerprint"], searched)["fingerprint"])
    return (
        dataset.manifest(["sha1", "label", "duplicate_group"], chosen)
        .append_column("fingerprint", fingerprints.column_among(searched[chosen]))
        .append_column("test_set", pc.if_else(is_test[chosen], "", pa.scalar(None, pa.string())))
        .select(_COLUMNS)
    )


def _extra_pictures(run: Run) -> pa.Table:
    """Returns the readable pictures of the sets under `promote.test_sets`."""
    rows = run.pictures(["sha1", "label", "test_set"])
    rows = rows.filter(pc.field("test_set").isin(pa.array(run.job.promote.test_sets, pa.string())))
    found = picture_cache(run.store, run.job.image).find(rows["sha1"], ["fingerprint"])["fingerprint"]
    rows = rows.append_column("fingerprint", found).append_column("duplicate_group", rows["sha1"])
    return rows.filter(found.is_valid()).select(_COLUMNS)


def references_of(
    run: Run, registry: Registry, history: History
) -> tuple[list[ReferenceVersion], dict[int, str]]:
    """The baseline and the current version, or none if the run's data is too old for scores to matter.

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
        return ReferenceVersion(run, version, {old: latest.get(name, name) for old, name in today.items()})

    return [reference(each) for each in versions if each.number not in obstacles], obstacles


def _obstacle(run: Run, history: History, version: Version) -> str | None:
    """Damage is an error, unless an override is to get past it."""
    if history.may_override(run.job.promote.override) and (damage := version.damage()):
        return str(damage)
    if (task := version.classifier.task) != run.job.task:
        return f"that version's task is {task}, and this job's is {run.job.task}."
    return None


def uncompared(evaluation: Location, references: Sequence[ReferenceVersion]) -> list[ReferenceVersion]:
    return [each for each in references if not each.run.store.finished(each.folder(evaluation))]


def store_comparison(evaluation: Location, reference: ReferenceVersion) -> None:
    reference.run.store.build(reference.folder(evaluation), lambda _: reference.compare(evaluation))


def ensure_comparisons(run: Run, registry: Registry, history: History) -> tuple[dict[int, Comparison], Work]:
    """Returns the comparisons by version. Launches a task to score one that became current since."""
    evaluation = run.output("evaluate")
    references, obstacles = references_of(run, registry, history)
    late = uncompared(evaluation, references)
    work = ensure_predicted(run, "evaluate", [request for each in late for request in each.requests()])
    for reference in late:
        store_comparison(evaluation, reference)
    found = {
        each.version.number: Output.open(each.folder(evaluation)).summary_as(Comparison)
        for each in references
    }
    for number, obstacle in obstacles.items():
        found[number] = Comparison(pictures=0, difference=None, damage=obstacle)
    return found, work
