"""Classifies files and folders on the spot, with the decoder that training used. Nothing is stored."""

import logging
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.inference.model import Model
from imagepipeline.inference.releases import Release
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import UnreadablePicture
from imagepipeline_data.sources.folder import list_folder
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Record, Request, table_of
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.storage import Location, Store

_MISSING = "it does not exist"

log = logging.getLogger(__name__)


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
    request = Request(store, "predict", min_side=0, labelled=False)
    records = list_folder(FolderSettings(path=location.uri), request).records
    keys = pc.binary_join_element_wise(posixpath.join(path, ""), records["key"], "")
    return records.set_column(0, "key", keys)


def predict_files(release: Release, records: pa.Table) -> Iterator[dict[str, Any]]:
    """Streams `image` with `label` and `scores`, or with `error`, for each record in order."""
    model = Model(release)
    log.info("Version %d of %s runs on %s", model.version, model.name, model.runtime)
    for key, prediction in zip(records["key"], model.classify(model.decode(files_of(records))), strict=True):
        yield {"image": key.as_py(), **prediction}


def files_of(records: pa.Table) -> Iterator[bytes | UnreadablePicture]:
    readable = read_pictures(records.filter(pc.is_null(records["error"])))
    for error in records["error"]:
        yield UnreadablePicture(error.as_py()) if error.is_valid else next(readable)
