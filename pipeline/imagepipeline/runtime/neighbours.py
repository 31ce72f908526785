"""The training pictures whose features lie nearest to a picture's, by cosine similarity."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import OUT_OF_FOLD
from imagepipeline.artifacts.novelty import unit_length
from imagepipeline.runtime.features import fill, named, pass_pictures, rows_as_stored
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline_data.cache import Cache, Sha1s
from imagepipeline_data.dataset import first_of_each
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.listing import public_keys
from imagepipeline_data.storage import Store

NEIGHBOURS = 5
COLUMNS = ["key", "label", "sha1", "split", "unscored"]
"""What the search needs of a manifest."""
_MOST_EMBEDDED = 2000
"""Without cached features, as after fine-tuning, this many are searched. A manifest is shuffled."""
_BATCH = 2000

log = logging.getLogger(__name__)


class Neighbour(TypedDict):
    key: str
    label: str
    sha1: str
    similarity: float


def nearest(
    store: Store, runner: ClassifierRunner, manifest: pa.Table, features: np.ndarray, count: int = NEIGHBOURS
) -> list[list[Neighbour]]:
    """Returns the neighbours of each row of `features`, the nearest first. None is a test picture."""
    classifier = runner.classifier
    splits = ["train", "validation"] if classifier.files.has(OUT_OF_FOLD) else ["train"]
    learnt = manifest.filter(pc.field("split").isin(splits) & pc.field("unscored").is_null())
    sha1s = first_of_each(learnt, "sha1")["sha1"].combine_chunks()
    cached = _among(feature_cache(store, classifier.features_key), sha1s[_MOST_EMBEDDED:])
    stream = features_of(store, runner, pa.concat_arrays([sha1s[:_MOST_EMBEDDED], cached]))
    similarities, found = np.empty((len(features), 0)), np.empty((len(features), 0), object)
    for batch in map(dict, chunked(stream, _BATCH)):
        more = unit_length(features) @ unit_length(np.stack(list(batch.values()))).T
        similarities = np.hstack([similarities, np.nan_to_num(more)])
        found = np.hstack([found, np.broadcast_to(np.array(list(batch), object), more.shape)])
        best = np.argsort(-similarities, axis=1, kind="stable")[:, :count]
        similarities, found = (np.take_along_axis(each, best, axis=1) for each in (similarities, found))
    if not found.size:
        log.warning("The store no longer has this version's training pictures, so there are no neighbours.")
    rows = learnt.take(pc.index_in(pa.array(found.ravel(), pa.string()), learnt["sha1"]))
    told = zip(public_keys(rows["key"]).to_pylist(), rows["label"].to_pylist(), strict=True)
    return [
        [
            Neighbour(key=key, label=label, sha1=sha1, similarity=round(similarity, 3))
            for sha1, similarity, (key, label) in zip(own, values, told, strict=False)
        ]
        for own, values in zip(found, similarities.tolist(), strict=True)
    ]


def features_of(store: Store, runner: ClassifierRunner, sha1s: Sha1s) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the features of those of the pictures that the store has, in no order and without a run.

    What the cache lacks is embedded here, and cached if this user may write to the store.
    """
    recipe, cache = runner.classifier.recipe, feature_cache(store, runner.classifier.features_key)
    rows = rows_as_stored(cache, _among(cache, sha1s))
    yield from named(rows, (np.frombuffer(value, np.float32) for value in cache.read(rows)))
    lacking = sha1s.filter(pc.invert(pc.is_in(sha1s, rows["sha1"])))
    decoded = _among(picture_cache(store, recipe), lacking) if len(lacking) else lacking
    for start in range(0, len(decoded), _BATCH):
        embedded = list(
            named(*pass_pictures(store, runner.backbone, recipe, decoded[start : start + _BATCH]))
        )
        with suppress(OSError):
            fill(cache, "Caching features", len(embedded), embedded, np.ndarray.tobytes)
        yield from embedded


def _among(cache: Cache, sha1s: Sha1s) -> Sha1s:
    """A picture that would not decode has an empty value."""
    return sha1s.filter(np.asarray(pc.greater(cache.find(sha1s)["length"], 0).fill_null(False)))
