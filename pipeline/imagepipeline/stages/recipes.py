"""Chooses the image settings that a job leaves out, once for a model: `resize` and `range`.

A run records the choices among its details, and a version keeps them for the runs that follow it. They
outlast a job that sets one of them for a while.
"""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import RunSummary
from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.framing import Bounds
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.sources.listing import Listing
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.outputs import Output
from imagepipeline_data.survey import DEEP_SAMPLE, SAMPLE, crop_drops_much, range_of, sample_of, survey

CHOICES = "image"
_DEFAULTS = {"resize": "crop", "range": None}
_LEEWAY = 0.25
"""The share of a range by which new pictures may move its ends before it counts as another."""
_NOTES = {
    "resize": "Many pictures are so wide or tall that a crop would drop half of them, so they are stretched. "
    "To choose, set image.resize, or give image.size their proportions.",
    "range": "Deep pictures run from black at {0[0]:.12g} to white at {0[1]:.12g}, as measured on the "
    "training pictures. To choose, set image.range.",
}


def choices_in(details: Json, earlier: Recipe, wanted: Recipe) -> Json:
    """Returns those choices of a run or a version that hold for the wanted recipe.

    A version of 0.1.0 recorded none, and counts as having chosen the defaults that it has.
    """
    defaults = {name: value for name, value in _DEFAULTS.items() if getattr(earlier, name) == value}
    choices = dict(details.get(CHOICES, defaults))
    if choices.get("range"):
        choices["range"] = tuple(choices["range"])
    if earlier.shape[0] * wanted.shape[1] != earlier.shape[1] * wanted.shape[0]:
        choices.pop("resize", None)  # It was chosen for a frame of other proportions.
    return choices


def settle_recipe(job: Job, store: Store, listing: Listing, choices: Json) -> tuple[Recipe, Listing]:
    """Settles what neither the job nor the `choices` made so far say, and notes them in the listing."""
    given, choices = job.image.model_dump(exclude_unset=True), dict(choices)
    if wanted := _DEFAULTS.keys() - given.keys() - choices.keys():
        records = _training_pictures(listing.records, store, job.name)
        sizes, bands = survey(sample_of(records, SAMPLE))
        if "resize" in wanted:
            choices["resize"] = "stretch" if crop_drops_much(sizes, job.image.shape) else "crop"
        if "range" in wanted:
            is_open = bands and not (job.source.hdf5 and job.source.hdf5.range)
            measured = range_of(survey(sample_of(records, DEEP_SAMPLE)).bands) if is_open else None
            choices["range"] = measured and _as_in_an_earlier_run(measured, store, job.name)
    notes = [
        _NOTES[name].format(value)
        for name, value in sorted(choices.items())
        if name not in given and value != _DEFAULTS[name]
    ]
    notes = [*listing.notes, *(note for note in notes if note not in listing.notes)]
    listing = replace(listing, notes=tuple(notes), details=listing.details | {CHOICES: choices})
    return Recipe.model_validate(choices | given), listing


def _training_pictures(records: pa.Table, store: Store, name: str) -> pa.Table:
    """Leaves out all that the source, the job or the ledger holds out. The others have no split yet."""
    is_held_out = pc.field("split").isin(["validation", "test"])
    ledger = Ledger.read(store, name).pictures.filter(is_held_out)
    in_source = records.filter(is_held_out | pc.field("test_set").is_valid())
    held_out = pa.chunked_array([*ledger["sha1"].chunks, *in_source["sha1"].chunks], pa.string())
    return records.filter(pc.field("error").is_null() & ~pc.field("sha1").isin(held_out.combine_chunks()))


def _as_in_an_earlier_run(measured: Bounds, store: Store, name: str) -> Bounds:
    """A model without a version keeps its range, and so its caches, unless its pictures have left it."""
    runs = [folder for folder, _ in layout.RUNS.find(store, name)]
    for folder in sorted(runs, key=lambda run: run.name, reverse=True):
        with suppress(UserError):
            if last := Output.open(folder).summary_as(RunSummary).details.get(CHOICES, {}).get("range"):
                shift = max(abs(then - now) for then, now in zip(last, measured, strict=True))
                if shift <= _LEEWAY * (last[1] - last[0]):
                    return last[0], last[1]
    return measured
