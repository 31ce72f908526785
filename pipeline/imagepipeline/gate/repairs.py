"""Recognises a repair: a dataset from which pictures that recent versions added have been taken out again."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import keyed
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import ClassChange
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.changes import FEW, with_old_identities
from imagepipeline.spec import Job
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage.damage import Damaged

_RECENT_VERSIONS = 5
_MORE_THAN_TURNOVER = 0.1
"""The share of a class that must go. Pictures come and go in any source, and that must not ease the gate."""


def recently_added(registry: Registry, history: History) -> pa.Array:
    """Returns the `sha1`s that the last few versions added to classes that they already had."""
    lineage = history.lineage(history.current)[: _RECENT_VERSIONS + 1]
    found = [pa.array([], pa.string())]
    with suppress(Damaged):  # An old version must not stop the model.
        for later, earlier in pairwise(registry.version_in(history, number) for number in lineage):
            then, names = earlier.manifest(["sha1"]), history.promotions[later.number].renamed
            now = with_old_identities(later, earlier)
            now = now.filter(pc.invert(pc.is_in(now["sha1"], then["sha1"])))
            rows, labels = labelling_of(later.classifier.task).members(now["label"])
            known = pa.array([names.get(label, label) for label in earlier.classifier.classes])
            found += now["sha1"].take(rows).filter(pc.is_in(labels, known)).chunks
    return pa.concat_arrays(found)


def is_repair_of(version: Version, job: Job, changes: Sequence[ClassChange], taken_out: pa.Array) -> bool:
    """Whether a run of this job differs from the version chiefly by lacking recent pictures that it has."""
    repaired, changed = (sum(getattr(each, name) for each in changes) for name in ("repaired", "changed"))
    is_large = any(each.repaired >= max(FEW, _MORE_THAN_TURNOVER * each.known) for each in changes)
    if not (is_large and repaired >= 0.8 * changed and _method(version.job) == _method(job)):
        return False
    return 2 * len(version.manifest(["sha1"]).filter(pc.field("sha1").isin(taken_out))) >= repaired


def _method(job: Job) -> object:
    """Stands for all that shapes a model besides its pictures."""
    return (
        job.image,
        job.model,
        keyed.listed(job.train, keyed.TRAIN),
        job.promote.targets,
        job.promote.unknown,
    )
