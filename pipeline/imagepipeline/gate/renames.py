"""Follows a model's classes through `source.rename`, so that a version can be compared across it."""

import difflib
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.versions import Version
from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage.damage import Damaged


def names_in(job: Job, classes: Collection[str], version: Version) -> dict[str, str]:
    """Returns the name that each of the version's classes has in a run of this job, which has `classes`.

    A version may have been trained with a renaming of its own. So each class is first traced back to the
    labels that the source had for it, and those are renamed as the job says. That way a setting that stays
    in the job is not applied twice. A class that leads to none of `classes`, or to several, keeps its name.
    """
    then, now = version.job.source.rename, job.source.rename
    origins = defaultdict(list)
    for label, name in then.items():
        origins[name].append(label)
    names = {}
    for name in version.classifier.classes:
        labels = [*origins[name], *([] if name in then else [name])]
        heirs = {now.get(label, label) for label in labels}.intersection(classes)
        names[name] = heirs.pop() if len(heirs) == 1 else name
    return names


def refuse_misspelt_classes(job: Job, labels: Collection[str], registry: Registry) -> None:
    """Checks the classes to rename and retire against `labels`, which are the source's own.

    One that neither the source nor any version knows may be left over from another store. So it is refused
    only if it resembles a class, or if nothing has the name that it is to get.
    """
    rename = job.source.rename
    named = dict.fromkeys(rename, "source.rename") | dict.fromkeys(job.promote.retired, "promote.retired")
    strays, known = named.keys() - {*labels}, {*labels}
    history = registry.history()
    for number in reversed(history.promotions):
        if not strays - known:
            return
        with suppress(Damaged):
            version = registry.version_in(history, number)
            known |= {*version.classifier.classes, *version.job.source.rename, *version.job.promote.retired}
    for name in sorted(strays - known):
        others = known - {rename.get(name)}
        if difflib.get_close_matches(name, others, cutoff=0.75) or rename.get(name) not in {None, *known}:
            raise UserError(f'{named[name]}: there is no class "{name}". {did_you_mean(name, others)}')
