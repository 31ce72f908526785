"""A trial: one candidate, trained by the ordinary stages in a run of its own, and its results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import OUT_OF_FOLD, TRAINED_ON, Classifier
from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.artifacts.trainings import HELD_OUT_PREDICTIONS
from imagepipeline.comparing.candidates import Candidate
from imagepipeline.hooks import forget_code
from imagepipeline.launch.hostmap import with_host_map
from imagepipeline.runtime.predictions import predict_pictures
from imagepipeline.spec import Job
from imagepipeline.stages import run_stage, steps_before
from imagepipeline.stages.ingest import ingest
from imagepipeline.stages.recipes import choices_in, settle_recipe
from imagepipeline.tasks import task_of
from imagepipeline.tasks.predictions import joined
from imagepipeline.training.examples import training_splits
from imagepipeline.training.plan import discard_if_continued
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.listing import Listing
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import read_table
from imagepipeline_data.storage.outputs import Output


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    run: Run
    pictures: int
    """How many it trained on."""
    results: pa.Table
    """`sha1`, `label` and the task's `result` for each picture that it was scored on."""


class Runs:
    """Starts the runs of one comparison. Candidates with one source share a listing of it."""

    def __init__(self, store: Store, candidates: Sequence[Candidate]) -> None:
        self._store, self._candidates = store, candidates
        self._ingested: dict[str, Run] = {}
        self._started: list[Run] = []

    def dataset(self, candidate: Candidate) -> Dataset:
        return Dataset.open(run_stage(self._start(candidate.job), "preprocess").output)

    def trial(self, candidate: Candidate, most_pictures: int | None) -> Trial:
        job, own = candidate.job, candidate.job.train
        if most_pictures and most_pictures < (own.max_pictures or math.inf):
            job = job.model_copy(update={"train": own.model_copy(update={"max_pictures": most_pictures})})
        return _try(candidate, self._start(job))

    def end(self) -> None:
        """Lets `gc` have what these runs pinned, once its grace period is over."""
        for run in self._started:
            run.record("compare", StageResult(run.folder))

    def _start(self, job: Job) -> Run:
        if (key := _key_of_listing(job)) not in self._ingested:
            # A source that offers several sizes of a picture must fetch one that serves them all.
            sharing = (each.job for each in self._candidates if _key_of_listing(each.job) == key)
            self._ingested[key], _ = ingest(
                max(sharing, key=lambda each: each.image.longer_side), self._store
            )
            self._started.append(self._ingested[key])
        first = self._ingested[key]
        forget_code(job)
        job = with_host_map(job).model_copy(update={"source": first.job.source})
        listing = Listing(
            first.pictures(),
            first.notes,
            details=first.details,
            warnings=first.warnings,
            confirmed=first.confirmed(),
            reviewed=first.reviewed(),
        )
        choices = choices_in(first.details, first.job.image, job.image)
        recipe, listing = settle_recipe(job, self._store, listing, choices)
        job = job.model_copy(update={"image": recipe})
        self._started.append(Run.freeze(self._store, job, first.as_of, listing))
        return self._started[-1]


def _key_of_listing(job: Job) -> str:
    return key_of(job.task, job.source, job.test_sets, job.image.range)


def _try(candidate: Candidate, run: Run) -> Trial:
    for stage, fold in steps_before(run.job, "evaluate"):
        if stage in ("train", "fold"):
            discard_if_continued(run, fold)  # Even a version's, which `run` would keep.
        run_stage(run, stage, fold)
    dataset, classifier = Dataset.open(run.output("preprocess")), Classifier.open(run.output("train"))
    task = task_of(run.job.task)
    splits = training_splits(dataset, run.job.train, None, task.learning)
    if folds := run.job.train.folds:
        rows = pa.concat_tables(
            read_table(run.output(f"fold-{index}") / HELD_OUT_PREDICTIONS) for index in range(folds)
        )
    elif (rows := classifier.out_of_fold()) is None:
        rows = _unless_inherited(run, splits.validation.rows.select(["sha1"]))
        [predictions], _ = predict_pictures(run, "evaluate", [(classifier, rows)])
        rows = joined(rows, predictions)
    rows = dataset.once_each(rows)
    result = task.predictions.tuned(classifier.classes, rows).per_picture_results()
    results = rows.select(["sha1", "label"]).append_column("result", result)
    return Trial(
        candidate, run, len(splits.both if classifier.files.has(OUT_OF_FOLD) else splits.train), results
    )


def _unless_inherited(run: Run, rows: pa.Table) -> pa.Table:
    """Drops what a warm start may have trained on. One of the same name had the same validation split."""
    start, export = run.job.model.warm_start, run.output("export")
    if start is None or start.model == run.job.name or not Output.open(export).has(TRAINED_ON):
        return rows
    return rows.filter(~pc.field("sha1").isin(read_table(export / TRAINED_ON, ["sha1"])["sha1"]))
