"""The file that `score` writes: Parquet or CSV, a batch at a time, and in its place only once it is whole."""

import csv
import io
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from imagepipeline.evaluation.spreadsheets import as_text
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import stamped

SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("label", pa.string()),
        ("score", pa.float32()),
        ("version", pa.int32()),
        ("error", pa.string()),
    ]
)


def check_writable(file: Location) -> None:
    """So that hours of scoring do not end at a typing mistake."""
    if not file.name.lower().endswith((".parquet", ".csv")):
        raise UserError(f"--out {file} must end in .parquet or .csv.")
    if (entry := file.stat()) and entry.is_folder:
        raise UserError(f"--out {file} is a folder. Name a file.")
    probe = _draft_of(file)
    try:
        probe.write_bytes(b"")
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(f"--out {file} cannot be written: {error.strerror or error}.") from None
    probe.remove()


def write_rows(file: Location, batches: Iterable[pa.RecordBatch]) -> None:
    """Replaces an earlier file of that name."""
    draft = _draft_of(file)
    try:
        with draft.create() as stream:
            (_write_csv if file.name.lower().endswith(".csv") else _write_parquet)(stream, batches)
        if file.is_local:
            Path(draft.path).replace(file.path)
        else:
            while not draft.publish(file):
                file.remove()
    finally:
        draft.remove()


def _draft_of(file: Location) -> Location:
    return file.parent / f".{file.name}.{uuid.uuid4().hex[:8]}"  # Spark and Hive pass over such names.


def _write_parquet(stream: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
    with pq.ParquetWriter(stream, stamped(SCHEMA)) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(stream: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(SCHEMA.names)
    for batch in batches:
        columns = (column.cast(pa.string()).to_pylist() for column in batch.columns)
        writer.writerows([as_text(cell or "") for cell in row] for row in zip(*columns, strict=True))
    text.detach()
