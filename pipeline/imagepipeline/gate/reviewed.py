"""A review's decisions as a run takes them: under today's names, and kept from swaying the comparison."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.reviews import Review
from imagepipeline.artifacts.runs import Run
from imagepipeline.gate.renames import heir_of
from imagepipeline.spec import Job
from imagepipeline_data.sources.corrections.reviews import changed_tests
from imagepipeline_data.sources.labelling import Choices, labelling_of
from imagepipeline_data.sources.listing import Reviewed
from imagepipeline_data.splits.ledger import with_fingerprints
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.damage import Damaged


def decisions_for(job: Job, store: Store) -> Callable[[Collection[str]], Sequence[Reviewed]] | None:
    """Returns what a source's request takes as `reviewed`."""
    review = Review(store, job.name).refresh()
    return (lambda classes: list(_in_todays_names(review, job, classes))) if review.decisions else None


def _in_todays_names(review: Review, job: Job, classes: Collection[str]) -> Iterator[Reviewed]:
    labelling, registry = labelling_of(job.task), Registry(review.store, job.name)
    history = registry.history()
    versions = [registry.version_in(history, number) for number in reversed(history.lineage(history.current))]

    @cache
    def fate_of(name: str) -> str | None:
        """Follows a class that the source has lost. A job may forget its renaming, but the history cannot."""
        for version in versions:
            name = history.promotions[version.number].renamed.get(name, name)
            with suppress(Damaged):
                if name in version.job.promote.retired and name not in classes:
                    return None
        name = name if name in classes else job.source.rename.get(name, name)
        return None if name in job.promote.retired and name not in classes else name

    def today(text: str | None, task: str, rename: Mapping[str, str]) -> str | None:
        def heirs(names: Sequence[str]) -> list[str | None]:
            return [heir_of(name, rename, job.source.rename, classes) or fate_of(name) for name in names]

        present, unknown = map(heirs, labelling_of(task).choices(text)) if text else ([], [])
        is_usable = text and (len(present) == 1 or not labelling.is_exclusive)  # The task may have changed.
        return labelling.read(Choices(present, unknown)) if is_usable else None

    for each in review.decisions.values():
        was, label = (today(text, each.task, each.rename) for text in (each.was, each.label))
        yield Reviewed(each.key, each.sha1, was, label, each.is_test, review.record_of(each))


def as_before_the_review(pictures: pa.Table, run: Run) -> pa.Table:
    """Puts back the test pictures that a review has relabelled or dropped, with their old labels.

    They were shown because one model got them wrong. So it would gain by any change to them, and even by
    their absence. A version that has the new label is then not compared on them at all.
    """
    if not len(changed := changed_tests(run.reviewed())):
        return pictures
    rows = pa.table(
        {"sha1": changed["sha1"], "label": changed["was"], "test_set": pa.repeat("", len(changed))}
    )
    groups = pictures["duplicate_group"].take(pc.index_in(rows["sha1"], pictures["sha1"]))
    rows = rows.append_column("duplicate_group", pc.coalesce(groups, rows["sha1"]))
    rows = with_fingerprints(rows, run.store, run.job.name).select(pictures.column_names)
    return pa.concat_tables([pictures.filter(pc.invert(pc.is_in(pictures["sha1"], rows["sha1"]))), rows])
