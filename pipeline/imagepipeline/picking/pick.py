"""One round of picking, from listing the pool to writing the file."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.reviews import Review
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.picking import names, sheets, shortlist
from imagepipeline.picking.choice import SHORTLIST, most_informative
from imagepipeline.picking.shortfall import shortfall_of
from imagepipeline.picking.target import TargetModel
from imagepipeline.spec import Job
from imagepipeline.stages.ingest import ingest
from imagepipeline.stages.recipes import settle_recipe
from imagepipeline_data.dataset import first_of_each
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.sources.listing import Listing
from imagepipeline_data.splits.assign import reserve
from imagepipeline_data.storage import Location, Store

_ONE_VALIDATES_IN = 5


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
    classes: tuple[str, ...] = ()
    """Ranks the pool by these names, in place of a model."""
    pool_arguments: tuple[str, ...] = ()
    """How the pool was given, without secrets."""

    @property
    def split(self) -> str:
        return "test" if self.for_test else "train"


def pick_pictures(order: Order, pool: Job, store: Store) -> dict[str, Any]:
    """Returns what `pick --json` prints. The pool's job gives the source, and where to run."""
    if order.classes and (order.candidate or order.version is not None):
        raise UserError("--classes asks no model, so it cannot go with --version or --candidate.")
    return retry_after_repair(store, lambda: _pick(order, pool, store))


def _pick(order: Order, job: Job, store: Store) -> dict[str, Any]:
    name, start = Registry(store, order.name).name, None
    if order.classes:
        target, start = names.named_target(store, name, order.classes, job, order.pool_arguments)
    else:
        target = TargetModel.find(store, name, order.version, order.candidate)
    classifier, classes = target.classifier, order.classes or target.classes
    if not (classifier or order.for_test) and order.count < len(classes):
        raise UserError(f"--count {order.count} is too few to show {len(classes)} classes. Raise it.")
    sheets.check_out(order.out, store, target.job)
    known = target.known(every_split=order.for_test)
    run, work = _list_pool(job, target, store)

    listed = run.pictures(["key", "sha1", "group", "error"])
    usable = listed.filter(pc.field("error").is_null())
    is_bound = pc.field("sha1").isin(known["sha1"].combine_chunks()) | pc.field("group").isin(
        target.groups_outside(order.split)
    )
    new = target.undecided(usable.filter(~is_bound).select(["key", "sha1", "group"]), order.out)
    distinct, unmatched = first_of_each(new, "sha1"), None
    if order.for_test:
        chosen, spent = _at_random(run, distinct, known, order.count)
    elif classifier:
        chosen, spent = _most_instructive(run, classifier, distinct, known, order.count)
    else:
        chosen, unmatched, spent = names.by_names(run, target.job, classes, distinct, known, order.count)
        if not len(chosen):  # Labels are still the way on, and a model learns what the names cannot tell.
            chosen, _ = _at_random(run, distinct, known, order.count)
    if not len(chosen):
        raise UserError(
            f'There is nothing to pick: "{name}" knows {len(usable) - len(new):,} of the pool\'s '
            f"{len(listed):,} pictures, and any others are near-copies or unreadable. Give new ones."
        )
    _hand_out(run, target, chosen, order)
    if start:
        Review(store, name).start_from(start)

    summary: dict[str, Any] = {
        "name": name,
        "version": target.version,
        "picked": len(chosen),
        "pool": len(listed),
        "known": len(usable) - len(new),
        "out": order.out.uri,
    }
    work += spent
    run.record("score", StageResult(run.folder, summary, work))
    if unmatched is not None:
        counts = Counter(row.get("suggested") for row in chosen.to_pylist())
        summary |= {"suggested": {each: counts[each] for each in classes}, "unmatched": unmatched}
    if order.out.name.lower().endswith(".json"):
        summary["label_config"] = sheets.label_config(classes, labelling_of(target.task))
    return {"run": run.folder.uri, **summary, **shortfall_of(store, name), "work": asdict(work)}


def _list_pool(job: Job, target: TargetModel, store: Store) -> tuple[Run, Work]:
    """The run's job has the image recipe of the model, or else the one that training would choose."""
    if classifier := target.classifier:
        job = job.model_copy(update={"image": classifier.recipe})
    else:
        job = names.with_text_backbone(job, target.job, store)
    run, ingested = ingest(job, store, labelled=False, grouped=True)
    if classifier:
        run.pin(classifier.folder)
        return run, ingested.work
    recipe, _ = settle_recipe(job, store, Listing(run.pictures()), {})
    return replace(run, job=run.job.model_copy(update={"image": recipe})), ingested.work


def _at_random(run: Run, pool: pa.Table, known: pa.Table, count: int) -> tuple[pa.Table, Work]:
    shuffled = pool.take(np.random.default_rng(0).permutation(len(pool)))
    return shortlist.first_distinct(run, shuffled, known, count)


def _most_instructive(
    run: Run, classifier: Classifier, pool: pa.Table, known: pa.Table, count: int
) -> tuple[pa.Table, Work]:
    ranked, scoring = shortlist.by_doubt(run, classifier, pool)
    doubtful, decoding = shortlist.first_distinct(run, ranked, known, SHORTLIST * count)
    if len(doubtful) <= count:
        return doubtful, scoring + decoding
    features, embedding = shortlist.features_of(run, classifier, doubtful["sha1"])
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
    bound: dict[str, dict[str, Any]] = {}
    seen = Counter[str | None]()
    for row in rows:
        seen[row.get("suggested")] += 1
        # Without a source, nothing else would fill validation. A group must stay whole, and so trains.
        is_due = target.job.source.reviewed and seen[row.get("suggested")] % _ONE_VALIDATES_IN == 0
        split = "validation" if is_due and not (order.for_test or row["group"]) else order.split
        # A picture may come back as its copy, whose bytes are not always the pool's.
        bound.setdefault(split, {}).update(dict.fromkeys((row["sha1"], places[row["sha1"]].sha1), row))
    for split, some in bound.items():
        fingerprints, groups = (
            {sha1: some[sha1][name] for sha1 in some} for name in ("fingerprint", "group")
        )
        reserve(run.store, target.name, fingerprints, split, groups)
    model = target.version or ("candidate" if target.classifier else "names")
    sheets.write(picks, order.out, f"{target.name} {model}", labelling_of(target.task))
