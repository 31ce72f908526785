"""The files that commands write to --out. Each is in its place only once it is whole."""

import csv
import io
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.report.rendering import templates
from imagepipeline.runtime.answers import FEATURES
from imagepipeline.spreadsheets import as_text
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import SEPARATOR, Labelling
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import exported

SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("label", pa.string()),
        ("score", pa.float32()),
        ("version", pa.int32()),
        ("error", pa.string()),
        ("novelty", pa.float32()),
    ]
)


LISTS = {"labels": pa.list_(pa.string()), "scores": pa.list_(pa.float32())}


def schema_for(decision: Decision, *, with_features: bool = False) -> pa.Schema:
    return pa.schema(
        [*SCHEMA, *((name, LISTS[name]) for name in decision.lists), *[FEATURES] * with_features]
    )


def check_writable(file: Location, store: Store, suffixes: Sequence[str] = (".parquet", ".csv")) -> None:
    """Refuses a bad --out at once, so that hours of scoring do not end at a typing mistake."""
    if not file.name.lower().endswith(tuple(suffixes)):
        raise UserError(f"--out {file} must end in {' or '.join(suffixes)}.")
    if (entry := file.stat()) and entry.is_folder:
        raise UserError(f"--out {file} is a folder. Name a file.")
    if _is_stored(real_place(file), Store(real_place(store.root))):
        raise UserError(f"--out {file} lies among the files of a store. Name a file outside it.")
    probe = _draft_of(file)
    try:
        probe.write_bytes(b"")
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(f"--out {file} cannot be written: {error.strerror or error}.") from None
    probe.remove()


def check_page(file: Location, store: Store, kind: str) -> None:
    """Refuses a bad --out for the page of this command, which replaces only a page of its own."""
    check_writable(file, store, (".html", ".htm"))
    entry = file.stat()
    if entry and (
        entry.is_special or (entry.size and f'id="{_mark(kind)}"'.encode() not in file.read_bytes())
    ):
        raise UserError(
            f"--out {file} exists, and `{kind}` did not write it. Name another file, or move that one away."
        )


def write_page(file: Location, kind: str, labelling: Labelling, **values: object) -> None:
    page = templates(shown=labelling.shown).get_template(f"{kind}.html")
    with drafted(file) as draft:
        draft.write_bytes(page.render(mark=_mark(kind), **values).encode())


def _mark(kind: str) -> str:
    return f"imagepipeline-{kind}"


def is_csv(file: Location) -> bool:
    return file.name.lower().endswith(".csv")


@contextmanager
def drafted_rows(file: Location, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Location]:
    """Yields a draft of the file with all its rows, and removes it unless the block has moved it."""
    draft = _draft_of(file)
    try:
        with draft.create() as stream:
            (_write_csv if is_csv(file) else _write_parquet)(stream, schema, batches)
        yield draft
    finally:
        draft.remove()


def text_rows(batch: pa.RecordBatch) -> Iterator[list[str]]:
    """Yields each row's cells as a CSV file has them."""
    columns = (_texts(column).to_pylist() for column in batch.columns)
    return ([as_text(cell or "") for cell in row] for row in zip(*columns, strict=True))


@contextmanager
def drafted(file: Location) -> Iterator[Location]:
    """Yields a path to write at, which takes the file's place once the block has ended well."""
    draft = _draft_of(file)
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.remove()


def real_place(file: Location) -> Location:
    """One spelling for each file, whichever links or NameNode address lead to it."""
    if file.is_local:
        return Location.parse(os.path.realpath(file.path))
    return file if file.is_on_s3 else Location("hdfs://", file.path)


def _is_stored(file: Location, store: Store) -> bool:
    """Whether the path belongs to this store, or to any other."""
    if file.is_within(store.root) and store.relative(file).partition("/")[0] in (
        "cache",
        "ledgers",
        "registry",
    ):
        return True
    if layout.locate(store, file):
        return True
    kind = layout.kind_of(file)
    return kind is not None and (
        "{name}" not in kind.path or "{run}" in kind.path or file.name[:8].isdecimal()
    )


def _draft_of(file: Location) -> Location:
    return file.parent / f".{file.name}.{uuid.uuid4().hex[:8]}"  # Spark and Hive pass over such names.


def _write_parquet(stream: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pq.ParquetWriter(stream, exported(schema)) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(stream: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(schema.names)
    for batch in batches:
        writer.writerows(text_rows(batch))
    text.detach()


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), SEPARATOR)
    return column.cast(pa.string())
