"""Answers: the records of a source, each with what a classifier made of its picture."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.runtime.predictions import read_predictions
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.storage import Store

OF_A_RECORD = ["key", "label", "split", "reader", "uri", "page"]
"""The columns that an answer has besides those of a prediction."""
FEATURES = pa.field("features", pa.list_(pa.float32()))


def read_answers(
    store: Store, classifier: Classifier, records: pa.Table, with_features: bool
) -> Iterator[pa.RecordBatch]:
    """Streams what the caches hold, in the records' order."""

    def answers() -> Iterator[pa.RecordBatch]:
        start = 0
        for predictions in read_predictions(store, classifier, records["sha1"]):
            own, start = records.slice(start, len(predictions)), start + len(predictions)
            # A picture that the source could not give has a better reason than that the cache lacks it.
            reason = pc.coalesce(own["error"].combine_chunks(), predictions["error"])
            columns = {name: own[name].combine_chunks() for name in OF_A_RECORD}
            columns |= dict(zip(predictions.schema.names, predictions.columns, strict=True))
            yield pa.record_batch(
                columns | {"error": pc.if_else(predictions["scores"].is_valid(), None, reason)}
            )

    return _with_features(answers(), store, classifier, records["sha1"]) if with_features else answers()


def _with_features(
    batches: Iterable[pa.RecordBatch], store: Store, classifier: Classifier, sha1s: Sha1s
) -> Iterator[pa.RecordBatch]:
    """A picture whose prediction outlived its features and its file has none, like one with an error."""
    cache, start = feature_cache(store, classifier.features_key), 0
    places = cache.find(sha1s)
    for batch in batches:
        own, start = places.slice(start, len(batch)), start + len(batch)
        has = np.asarray(own["sha1"].is_valid()) & np.asarray(batch["error"].is_null())
        values = np.frombuffer(b"".join(cache.read(own.filter(has))), np.float32)
        offsets = np.append(0, has.cumsum() * (len(values) // max(has.sum(), 1))).astype(np.int32)
        yield batch.append_column(FEATURES, pa.ListArray.from_arrays(offsets, values, mask=pa.array(~has)))
