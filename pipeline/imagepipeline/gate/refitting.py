"""Makes a version's out-of-fold predictions anew, if it stored none or its folds parted relatives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline.training.examples import Examples
from imagepipeline.training.held_out import folds_of, tune
from imagepipeline.training.plan import kernel_of_names, phases_of, uses_gradient_steps
from imagepipeline.training.readers import FeatureReader, windows_of
from imagepipeline_data.errors import UserError
from imagepipeline_data.splits.groups import differs_within

_COLUMNS = ["sha1", "label", "split", "class_index", "duplicate_group", "unscored", "weight"]
_LEAST_CACHED = 0.9
_MOST_LEFT_OUT = 0.1
"""Leaving this share of the pictures out of a comparison costs less than solving five heads."""


def honest_out_of_fold(run: Run, version: Version, groups: pa.Table | None) -> pa.Table | None:
    """Returns predictions that no relative of the picture went into, by the groups that are known today.

    `groups` has `sha1` and `duplicate_group`. A version that did not know of some relatives had them vouch
    for each other across its folds, and no honest candidate could match the scores that this gave it.
    """
    stored = version.classifier.out_of_fold()
    if stored is not None and groups is None:
        return stored
    rows, is_parted = regrouped(version.manifest(_COLUMNS), groups)
    if stored is None:
        return _refitted(run, version, rows, learnt_validation=False) if _is_default(version.job) else None
    if is_parted.mean() > _MOST_LEFT_OUT and (anew := _refitted(run, version, rows, learnt_validation=True)):
        return anew
    return stored.filter(pc.invert(pc.is_in(stored["sha1"], rows["sha1"].filter(is_parted))))


def regrouped(manifest: pa.Table, groups: pa.Table | None) -> tuple[pa.Table, np.ndarray]:
    """Returns the rows that had folds, in today's groups, and which had a relative in another fold."""
    rows = manifest.filter((pc.field("split") != "test") & pc.field("unscored").is_null())
    folds, today = folds_of(rows), rows["duplicate_group"]
    if groups is not None:
        today = pc.coalesce(groups["duplicate_group"].take(pc.index_in(rows["sha1"], groups["sha1"])), today)
    rows = rows.drop_columns("duplicate_group").append_column("duplicate_group", today)
    return rows, differs_within(pc.index_in(today, today).to_numpy(), folds)


def _is_default(job: Job) -> bool:
    takes_steps = uses_gradient_steps(job) or phases_of(job, frozen_backbone=True)[-1].on_pictures
    return bool(
        job.model.backbone_name and not (job.model.warm_start or job.train.max_pictures or takes_steps)
    )


def _refitted(run: Run, version: Version, rows: pa.Table, learnt_validation: bool) -> pa.Table | None:
    """Solves its head again fold by fold, if its features are still cached."""
    job, classifier = version.job, version.classifier
    if not classifier.backbone_key:
        return None
    from imagepipeline.training.solving import solve

    run.pin((cache := feature_cache(run.store, classifier.backbone_key)).folder)
    lengths = cache.find(rows["sha1"])["length"]
    if lengths.null_count > (1 - _LEAST_CACHED) * len(rows):
        return None
    rows, width = rows.filter(lengths.is_valid()), pc.max(lengths).as_py() // 4
    validates = np.asarray(pc.equal(rows["split"], "validation"))
    if not learnt_validation:
        rows = rows.drop_columns("weight").append_column("weight", pc.if_else(validates, 0.0, rows["weight"]))
    examples = Examples.of(rows, job.train.balance_classes, task_of(job.task).learning, classifier.classes)
    plain = job.model_copy(update={"train": job.train.model_copy(update={"metrics": ()})})  # Needs no hook.
    try:
        names = kernel_of_names(run.store, job, classifier.classes)
    except (UserError, OSError):  # The version's `model.weights` have moved.
        return None
    reader = FeatureReader(examples, cache, width)
    held_out = solve(
        plain, len(classifier.classes), reader, validates, across_folds=True, names=names
    ).out_of_fold
    if held_out is None:
        return None
    return tune(
        job.task, examples, held_out, lambda some: windows_of(FeatureReader(some, cache, width)), width
    ).out_of_fold
