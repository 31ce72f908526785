"""Gives a version of format 1 or 2 the out-of-fold predictions that it did not store."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline.tasks import task_of
from imagepipeline.training.examples import Examples
from imagepipeline.training.held_out import tune
from imagepipeline.training.plan import phases_of, uses_gradient_steps
from imagepipeline.training.readers import FeatureReader, windows_of

_LEAST_CACHED = 0.9


def refitted_out_of_fold(run: Run, version: Version) -> pa.Table | None:
    """Solves its head again fold by fold, if that was a default head and its features are still cached."""
    job, classifier = version.job, version.classifier
    is_default = job.model.backbone_name and not (job.model.warm_start or job.train.max_pictures)
    takes_steps = uses_gradient_steps(job) or phases_of(job, frozen_backbone=True)[-1].on_pictures
    if takes_steps or not (is_default and classifier.backbone_key):
        return None
    from imagepipeline.training.solving import solve

    rows = version.manifest().filter((pc.field("split") != "test") & pc.field("unscored").is_null())
    run.pin((cache := feature_cache(run.store, classifier.backbone_key)).folder)
    lengths = cache.find(rows["sha1"])["length"]
    if lengths.null_count > (1 - _LEAST_CACHED) * len(rows):
        return None
    rows, width = rows.filter(lengths.is_valid()), pc.max(lengths).as_py() // 4
    validates = np.asarray(pc.equal(rows["split"], "validation"))
    weights = pc.if_else(validates, 0.0, rows["weight"])  # Those releases did not train on validation.
    rows = rows.drop_columns("weight").append_column("weight", weights)
    examples = Examples.of(rows, job.train.balance_classes, task_of(job.task).learning, classifier.classes)
    plain = job.model_copy(update={"train": job.train.model_copy(update={"metrics": ()})})  # Needs no hook.
    held_out = solve(
        plain, len(classifier.classes), FeatureReader(examples, cache, width), validates, across_folds=True
    ).out_of_fold
    if held_out is None:
        return None
    return tune(
        job.task, examples, held_out, lambda some: windows_of(FeatureReader(some, cache, width)), width
    ).out_of_fold
