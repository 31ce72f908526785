"""A classifier's predictions for a run's pictures. Each is computed once and then kept in the store."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import feature_cache, prediction_cache, prediction_type
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.launch import LaunchSpec, launch
from imagepipeline.runtime.converting import ensure_converted
from imagepipeline.runtime.decoding import ensure_decoded
from imagepipeline.runtime.hardware import needs_own_process
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.outputs import Output

SCHEMA = pa.schema(
    [
        ("sha1", pa.string()),
        ("error", pa.string()),
        ("classes", pa.list_(pa.int32())),  # Best first. Null beside an error.
        ("scores", pa.list_(pa.float32())),
        ("novelty", pa.float32()),  # Null too if the classifier has none.
    ]
)
UNREAD = "the file could not be read"
"""The error of a picture of which the store knows nothing. It may be readable another time."""
BATCH_ROWS = 8192
_WORKER = "imagepipeline.runtime.worker:predict"

Request = tuple[Classifier, pa.Table]
"""A classifier, and a table whose `sha1` column names pictures of the run."""


def predict_pictures(run: Run, name: str, requests: Sequence[Request]) -> tuple[list[pa.Table], Work]:
    """A table in `SCHEMA` for each request, with the request's rows in order."""
    work = ensure_predicted(run, name, requests)
    return [
        pa.Table.from_batches(read_predictions(run.store, classifier, rows["sha1"]), SCHEMA)
        for classifier, rows in requests
    ], work


def ensure_predicted(
    run: Run, name: str, requests: Sequence[Request], *, with_features: bool = False
) -> Work:
    """Decodes what is needed, and launches one task called `name` if any prediction is missing.

    `with_features` also fills the cache of the classifier's `features_key`, even for a trained backbone.
    """
    output, decoded, parts = _next_output(run, requests, with_features), 0, []
    for number, classifier in enumerate({each.folder: each for each, _ in requests}.values()):
        asked = (rows["sha1"] for each, rows in requests if each.folder == classifier.folder)
        sha1s = pa.chunked_array([chunk for some in asked for chunk in some.chunks], pa.string())
        decode = partial(_decode_listed, run, classifier)
        wanted, newly_decoded = decode_for(run, classifier, sha1s, with_features, decode)
        decoded += newly_decoded
        if len(wanted):
            ensure_converted(run, classifier)
            table = run.hand_over(f"{output.name}-{number}", pa.table({"sha1": wanted}))
            parts.append([run.store.relative(classifier.folder), table])
    if not parts:
        return Work(decoded=decoded)
    arguments = {"parts": parts, "with_features": with_features}
    launch(LaunchSpec(name, _WORKER, run, output, arguments, own_process=needs_own_process(run.job)))
    return Work(decoded=decoded, embedded=Output.open(output).summary["embedded"])


def _next_output(run: Run, requests: Sequence[Request], with_features: bool) -> Location:
    """The key ignores what is done already, so that a retry finds the application that it left running."""
    key = key_of([_key_of_request(run.store, request) for request in requests], *["features"] * with_features)
    return unused_output(run, key)


def unused_output(run: Run, key: str) -> Location:
    """A task that has ended may be needed again, once predictions are lost or a picture has become readable.

    It then gets the next key, as another run may be about to read the earlier output.
    """
    while run.store.has(output := run.pin(layout.PREDICTIONS.at(run.store, key))):
        key = key_of(key)
    return output


def read_predictions(store: Store, classifier: Classifier, sha1s: Sha1s) -> Iterator[pa.RecordBatch]:
    """Streams what `ensure_predicted` has stored."""
    cache = prediction_cache(store, classifier)
    places = cache.find(sha1s)
    is_lacking = pc.is_null(places["sha1"])
    errors = pa.nulls(len(sha1s), pa.string())
    if places["sha1"].null_count:
        reasons = picture_cache(store, classifier.recipe).find(sha1s, ["error"])["error"]
        errors = pc.if_else(is_lacking, pc.fill_null(reasons, UNREAD), errors)
    table = places.select(["segment", "offset", "length"]).append_column("sha1", sha1s)
    for batch in table.append_column("error", errors).combine_chunks().to_batches(BATCH_ROWS):
        found = batch["error"].is_null().to_numpy(zero_copy_only=False)
        stored = np.frombuffer(b"".join(cache.read(batch.filter(found))), prediction_type(classifier))
        ranked = stored["ranked"]
        offsets = pa.array(np.append(0, np.cumsum(found) * ranked.shape[1]), pa.int32())
        lists = [
            pa.ListArray.from_arrays(offsets, pa.array(ranked[field].flatten()), mask=pa.array(~found))
            for field in ("class", "score")
        ]
        novelty = pa.nulls(len(batch), pa.float32())
        if classifier.has_novelty:
            novelty = pc.replace_with_mask(novelty, pa.array(found), pa.array(stored["novelty"].copy()))
        yield pa.record_batch([batch["sha1"], batch["error"], *lists, novelty], schema=SCHEMA)


def _key_of_request(store: Store, request: Request) -> tuple[str, str]:
    classifier, rows = request
    return prediction_cache(store, classifier).folder.name, key_of_rows(each.as_py() for each in rows["sha1"])


def decode_for(
    run: Run, classifier: Classifier, sha1s: Sha1s, with_features: bool, decode: Callable[[Sha1s], int]
) -> tuple[Sha1s, int]:
    """The pictures that lack what is asked for and can be given it, and how many had to be decoded."""
    predictions, pictures = (
        prediction_cache(run.store, classifier),
        picture_cache(run.store, classifier.recipe),
    )
    run.pin(predictions.folder)
    wanted = unseen = sha1s.take(unpredicted := predictions.missing(sha1s))
    features = feature_cache(run.store, classifier.features_key)
    if with_features:
        run.pin(features.folder)
        unembedded = features.missing(sha1s)
        wanted, unseen = sha1s.take(np.union1d(unpredicted, unembedded)), sha1s.take(unembedded)
    elif len(wanted) and classifier.backbone_key:
        run.pin(features.folder)
        unseen = wanted.take(features.missing(wanted))
    if not len(unseen):
        return wanted, 0
    run.pin(pictures.folder)
    decoded = decode(unseen)
    stored = pictures.find(unseen, ["error"])
    unreadable = unseen.filter(pc.or_(pc.is_null(stored["sha1"]), pc.is_valid(stored["error"])))
    return wanted.filter(pc.invert(pc.is_in(wanted, value_set=unreadable))), decoded


def _decode_listed(run: Run, classifier: Classifier, sha1s: Sha1s) -> int:
    records = run.pictures(chosen=np.asarray(pc.is_in(run.pictures(["sha1"])["sha1"], sha1s)))
    records = pa.concat_tables([records, run.reviewed().select(records.column_names)])  # Even dropped ones.
    return ensure_decoded(run, records.filter(pc.is_in(records["sha1"], value_set=sha1s)), classifier.recipe)
