"""One round of picking, from listing the pool to writing the file."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.picking import sheets, shortlist
from imagepipeline.picking.choice import SHORTLIST, most_informative
from imagepipeline.picking.target import TargetModel
from imagepipeline.spec import Job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.dataset import first_of_each
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.splits.assign import reserve
from imagepipeline_data.storage import Location, Store


@dataclass(frozen=True)
class Order:
    """What the user asks for."""

    name: str
    count: int
    out: Location
    version: int | None = None
    candidate: bool = False
    for_test: bool = False
    """Takes a random sample for the test split, and suggests no labels."""

    @property
    def split(self) -> str:
        return "test" if self.for_test else "train"


def pick_pictures(order: Order, pool: Job, store: Store) -> dict[str, Any]:
    """Returns what `pick --json` prints. The pool's job gives only the source, and where to run."""
    return retry_after_repair(store, lambda: _pick(order, pool, store))


def _pick(order: Order, job: Job, store: Store) -> dict[str, Any]:
    target = TargetModel.find(store, order.name, order.version, order.candidate)
    classifier = target.classifier
    sheets.check_out(order.out, store, target.job)
    known = target.known(every_split=order.for_test)
    job = job.model_copy(update={"image": classifier.recipe})
    run, ingested = ingest(job, store, labelled=False, grouped=True)
    run.pin(classifier.folder)

    listed = run.pictures(["key", "sha1", "group", "error"])
    usable = listed.filter(pc.field("error").is_null())
    is_bound = pc.field("sha1").isin(known["sha1"]) | pc.field("group").isin(
        target.groups_outside(order.split)
    )
    new = target.undecided(usable.filter(~is_bound).select(["key", "sha1"]), order.out)
    distinct = first_of_each(new, "sha1")
    if order.for_test:
        shuffled = distinct.take(np.random.default_rng(0).permutation(len(distinct)))
        chosen, work = shortlist.first_distinct(run, shuffled, known, order.count)
    else:
        chosen, work = _most_instructive(run, target, distinct, known, order.count)
    if not len(chosen):
        raise UserError(
            f'There is nothing to pick: "{target.name}" knows {len(usable) - len(new):,} of the pool\'s '
            f"{len(listed):,} pictures, and any others are near-copies or unreadable. Give new ones."
        )
    _hand_out(run, target, chosen, order)

    summary = {
        "name": target.name,
        "version": target.version,
        "picked": len(chosen),
        "pool": len(listed),
        "known": len(usable) - len(new),
        "out": order.out.uri,
    }
    work += ingested.work
    run.record("score", StageResult(run.folder, summary, work))
    if order.out.name.lower().endswith(".json"):
        summary["label_config"] = sheets.label_config(classifier.classes, labelling_of(classifier.task))
    return {"run": run.folder.uri, **summary, "work": asdict(work)}


def _most_instructive(
    run: Run, target: TargetModel, pool: pa.Table, known: pa.Table, count: int
) -> tuple[pa.Table, Work]:
    ranked, scoring = shortlist.by_doubt(run, target.classifier, pool)
    doubtful, decoding = shortlist.first_distinct(run, ranked, known, SHORTLIST * count)
    if len(doubtful) <= count:
        return doubtful, scoring + decoding
    features, embedding = shortlist.features_of(run, target.classifier, doubtful["sha1"])
    chosen = most_informative(features, doubtful["doubt"].to_numpy(), count)
    return doubtful.take(chosen), scoring + decoding + embedding


def _hand_out(run: Run, target: TargetModel, chosen: pa.Table, order: Order) -> None:
    """The ledger comes before the file, so that no picture is labelled before it is bound to its split."""
    rows = chosen.to_pylist()
    places = sheets.places_of(shortlist.records_with(run, chosen["sha1"]), order.out)
    picks = [
        sheets.Pick(row["key"], row["sha1"], places[row["sha1"]].path, row.get("suggested"), row.get("score"))
        for row in rows
    ]
    # A picture may come back as its copy, whose bytes are not always the pool's.
    fingerprints = {
        sha1: row["fingerprint"] for row in rows for sha1 in (row["sha1"], places[row["sha1"]].sha1)
    }
    reserve(run.store, target.name, fingerprints, order.split)
    sheets.write(
        picks,
        order.out,
        f"{target.name} {target.version or 'candidate'}",
        labelling_of(target.classifier.task),
    )
