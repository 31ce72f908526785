"""Follows a model's classes through `source.rename`, so that a version can be compared across it."""

import difflib
from collections.abc import Collection, Mapping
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
    then, now, known = version.job.source.rename, job.source.rename, {*classes}
    return {name: heir_of(name, then, now, known) or name for name in version.classifier.classes}


def heir_of(
    name: str, then: Mapping[str, str], now: Mapping[str, str], classes: Collection[str]
) -> str | None:
    """Returns the one of `classes` that has the pictures which were called `name` under another renaming."""
    labels = [*(label for label in then if then[label] == name), *([] if name in then else [name])]
    heirs = {heir for label in labels if (heir := now.get(label, label)) in classes}
    return heirs.pop() if len(heirs) == 1 else None


def refuse_misspelt_classes(job: Job, labels: Collection[str], registry: Registry) -> None:
    """Checks the classes to rename and retire against `labels`, which are the source's own.

    One that neither the source nor any version knows may be left over from another store. So it is refused
    only if it resembles a class, or if nothing has the name that it is to get.
    """
    rename = job.source.rename
    named = dict.fromkeys(rename, "source.rename") | dict.fromkeys(job.promote.retired, "promote.retired")
    if not (strays := named.keys() - {*labels}):
        return
    history, known = registry.history(), {*labels}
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
