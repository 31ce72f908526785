"""How many more labels the gate needs for a model that started from names, and the round that gets them."""

import itertools
import math
import shlex
from pathlib import Path

import pyarrow.compute as pc

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.reviews import Review
from imagepipeline.picking.target import runs_past
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import Json

_TO_SPARE = 0.2
"""Some pictures of a random sample are dropped, or turn out to be relatives of training pictures."""


def shortfall_of(store: Store, name: str) -> Json:
    """Returns `labels_needed` and the command `next_round`, or nothing for a model with its own source."""
    if not (start := (review := Review(store, name).refresh()).start):
        return {}
    latest = next(runs_past(Registry(store, name), "preprocess"), None)
    if not (job := latest.job if latest else start.job(name)).source.reviewed:
        return {}
    # The last run knows of labels from corrections, and which pictures do not count. The review may be newer.
    counts = {each.sha1: each.label is not None for each in review.decisions.values()}
    if latest:
        manifest = Dataset.open(latest.output("preprocess")).manifest(["sha1", "unscored"])
        scored = {*manifest.filter(pc.field("unscored").is_null())["sha1"].to_pylist()}
        for sha1 in latest.pictures(["sha1"])["sha1"].to_pylist():
            counts[sha1] = counts.get(sha1, True) and sha1 in scored
    tests = Ledger.read(store, name).pictures.filter(pc.field("split") == "test")["sha1"].to_pylist()
    needed = max(job.promote.min_test_pictures - sum(counts.get(sha1, False) for sha1 in tests), 0)
    files = (Path(f"{name}-test{number}.csv") for number in itertools.count(1))
    count, out = needed + math.ceil(needed * _TO_SPARE), next(file for file in files if not file.exists())
    command = command_line(store, "pick", name, *start.pool, "--for-test", "--count", count, "--out", out)
    return {"labels_needed": needed, "next_round": command if needed else None}


def command_line(store: Store, *arguments: object) -> str:
    elsewhere = [] if store.root == Store.at(None).root else ["--store", store.root.uri]
    return shlex.join(["imagepipeline", *map(str, arguments), *elsewhere])
