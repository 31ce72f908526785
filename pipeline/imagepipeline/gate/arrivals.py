"""Asks the current version about a run's new pictures, before they can train or test anything."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.held_out import HeldOutPredictor, are_among
from imagepipeline.gate.renames import names_in
from imagepipeline.gate.screening import FEWEST_ODD, to_hold_back
from imagepipeline.runtime.predictions import ensure_predicted
from imagepipeline.tasks import task_of
from imagepipeline.tasks.predictions import joined
from imagepipeline_data.dataset import HELD_BACK_SCHEMA, first_of_each
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.labels import classes_of, renamed
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.splits.ledger import Ledger


def held_back_in(run: Run) -> tuple[pa.Table, Work]:
    """Returns the run's pictures that are to stay out of its dataset, in `HELD_BACK_SCHEMA`.

    What an earlier run held back stays so, until a class has only a few such left. Otherwise it would get
    in among later arrivals, or on the word of the few odd pictures that got in before. Those that a
    review has settled still count, so one that stops halfway does not let the rest in.
    """
    if not (version := _version_to_ask(run)):
        return HELD_BACK_SCHEMA.empty_table(), Work()
    labelling, columns = task_of(run.job.task).labelling, ["key", "label", "sha1", "page"]
    pictures = run.pictures([*columns, "test_set", "error"])
    pictures = pictures.filter(pc.field("test_set").is_null() & pc.field("error").is_null()).select(columns)
    names = names_in(run.job, classes_of(pictures, "source", labelling), version)
    then, ledger = version.manifest(["sha1", "split"]), Ledger.read(run.store, run.job.name)
    accepted = pictures["sha1"].filter(pc.is_in(pictures["key"], pa.array(run.confirmed(), pa.string())))
    new = pictures.filter(
        ~pc.field("sha1").isin(then["sha1"].combine_chunks())
        & ~pc.field("sha1").isin(accepted.combine_chunks())
    )

    earlier = renamed(ledger.held_back, names, labelling).drop_columns(["key", "page"])
    still = new.join(earlier, ["sha1", "label"], join_type="inner").select(HELD_BACK_SCHEMA.names)
    reviewed = earlier.filter(pc.is_in(earlier["sha1"], run.reviewed()["sha1"]))
    counted = pa.concat_tables([still, reviewed], promote_options="default")
    still = _of_growing_classes(counted, names, labelling).filter(pc.field("key").is_valid())
    new = _of_growing_classes(
        new.filter(~pc.field("sha1").isin(still["sha1"].combine_chunks())), names, labelling
    )
    if not len(new):
        return first_of_each(still, "key").sort_by("key"), Work()

    converted = (folder for form, folder in version.classifier.stored_backbones().items() if form != "keras")
    for folder in (version.folder, *converted):
        folder.read_ahead()
    predictor = HeldOutPredictor.of(run, version)
    unfitted = ["test"] if len(predictor.out_of_fold) else ["test", "validation"]
    unseen = then["sha1"].filter(pc.is_in(then["split"], pa.array(unfitted)))
    old = pictures.filter(predictor.is_out_of_fold(pictures) | np.asarray(pc.is_in(pictures["sha1"], unseen)))
    work = ensure_predicted(run, "evaluate", [predictor.request(old), predictor.request(new)])
    new = _without_picked(run, version, new, ledger.picked)
    old, new = (joined(rows, predictor.read(rows)) for rows in (old, new))
    distinct = first_of_each(new, "sha1")
    odd = distinct["sha1"].filter(to_hold_back(old, distinct, list(names.values()), labelling))
    new = new.filter(pc.is_in(new["sha1"], odd))
    likeliest = pa.array(names.values(), pa.string()).take(pc.list_element(new["classes"], 0))
    held = new.append_column("predicted", likeliest).select(HELD_BACK_SCHEMA.names)
    return first_of_each(pa.concat_tables([still, held]), "key").sort_by("key"), work


def _version_to_ask(run: Run) -> Version | None:
    history = (registry := Registry(run.store, run.job.name)).history()
    if history.current is None:
        return None
    version = registry.version_in(history)
    if history.may_override(run.job.promote.override) and version.damage():
        return None
    return version if version.classifier.task == run.job.task else None


def _of_growing_classes(new: pa.Table, names: dict[str, str], labelling: Labelling) -> pa.Table:
    """Keeps the pictures of those known classes that have enough here for any to be held back."""
    rows, labels = labelling.members(new["label"])
    growing = {each["values"] for each in pc.value_counts(labels).to_pylist() if each["counts"] >= FEWEST_ODD}
    wanted = pa.array(growing.intersection(names.values()), pa.string())
    return new.take(np.unique(rows[np.asarray(pc.is_in(labels, wanted))]))


def _without_picked(run: Run, version: Version, new: pa.Table, picked: pa.Table) -> pa.Table:
    """`pick` chooses what the model doubts, and a person has labelled it, even if it came back as a copy."""
    if not len(picked):
        return new
    decoded = picture_cache(run.store, version.classifier.recipe).find(new["sha1"], ["fingerprint"])
    rows = new.append_column("fingerprint", decoded["fingerprint"])
    return new.filter(~are_among(rows, picked["sha1"], Fingerprints.of(picked["fingerprint"])))
