"""Classifies files and folders on the spot, with the decoder that training used. Nothing is stored."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.versions import Version
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import UnreadablePicture, pixels
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.sources.folder import list_folder
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Record, Request, table_of
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.storage import Location, Store

_MISSING = "it does not exist"


def list_files(paths: Sequence[str], store: Store) -> pa.Table:
    """A record for each file, and for each picture below each folder. Keys are the paths as given."""
    records = pa.concat_tables(_records_at(path, store) for path in paths)
    if not len(records):
        raise UserError(f"There are no pictures in {', '.join(paths)}.")
    if pc.all(pc.equal(records["error"], _MISSING), skip_nulls=False).as_py():
        raise UserError(f"{paths[0]} does not exist. Give picture files, or folders that hold some.")
    return records


def _records_at(path: str, store: Store) -> pa.Table:
    if (printable := os.fsencode(path).decode(errors="backslashreplace")) != path:
        return table_of([Record(printable, error="its name is not UTF-8: rename it")])
    location = Location.parse(path)
    entry = location.stat()
    if entry is None:
        return table_of([Record(path, error=_MISSING)])
    if not entry.is_folder:
        return table_of([file_record(path, None, location.uri, entry, None)])
    request = Request(store, "predict", shorter_side=0, labelled=False)
    records = list_folder(FolderSettings(path=location.uri), request).records
    keys = pc.binary_join_element_wise(posixpath.join(path, ""), records["key"], "")
    return records.set_column(0, "key", keys)


def predict_files(version: Version, records: pa.Table) -> Iterator[dict[str, Any]]:
    """Streams `image` with `label` and `scores`, or with `error`, for each record in order."""
    from imagepipeline.model.forward import forward, picture_batch_size
    from imagepipeline.model.network import shared_model

    seen: deque[dict[str, Any]] = deque()  # What has been decoded or has failed, and is not yet reported.

    def decoded() -> Iterator[np.ndarray]:
        results = prepare_all(_files(records), version.classifier.recipe)
        for key, result in zip(records["key"], results, strict=True):
            if isinstance(result, UnreadablePicture):
                seen.append({"image": key.as_py(), "error": str(result)})
            else:
                seen.append({"image": key.as_py()})
                yield pixels(result.jpeg)

    batch_size = min(len(records), picture_batch_size())
    for probabilities in forward(shared_model(version.classifier), decoded(), batch_size):
        while "error" in seen[0]:
            yield seen.popleft()
        yield seen.popleft() | _verdict_on(probabilities, version)
    yield from seen


def _files(records: pa.Table) -> Iterator[bytes | UnreadablePicture]:
    readable = read_pictures(records.filter(pc.is_null(records["error"])))
    for error in records["error"]:
        yield UnreadablePicture(error.as_py()) if error.is_valid else next(readable)


def _verdict_on(probabilities: np.ndarray, version: Version) -> dict[str, Any]:
    classes, threshold = version.classifier.classes, version.threshold
    scores = {classes[at]: float(probabilities[at]) for at in np.argsort(-probabilities, kind="stable")}
    label = next(iter(scores))
    return {"label": threshold.label_for(label, scores[label]) if threshold else label, "scores": scores}
