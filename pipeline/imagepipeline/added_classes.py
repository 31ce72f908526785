"""Classes that were added to a model stay with it.

They need no record of their own. Each version keeps its job, so a promotion records them and a rollback
undoes them.
"""

from imagepipeline.spec.job import Job


def with_added_classes(job: Job, current_job: Job | None) -> Job:
    """The job, with the classes that had been added to the model's current version."""
    commons, earlier = job.source.commons, current_job.source.commons if current_job else None
    if commons is None or earlier is None:
        return job
    commons = commons.model_copy(update={"added_classes": earlier.standing_additions | commons.added_classes})
    return job.model_copy(update={"source": job.source.model_copy(update={"commons": commons})})
