"""Tells a file that `score` wrote, and that nobody has changed since, from every other file.

A CSV file has no place for a checksum, so the store keeps a receipt for each path that `score` has written.
"""

import csv
import hashlib
import io
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import StageRecord
from imagepipeline.inference.output import LISTS, SCHEMA, is_csv, real_place, text_rows
from imagepipeline.runtime.answers import FEATURES
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.labelling import SEPARATOR
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json, encode_table, exported, read_table
from imagepipeline_data.storage.layout import RECEIPTS

_HEADERS = (SCHEMA.names, [*SCHEMA.names, *LISTS], SCHEMA.names[:-1])  # Format 1 had no novelty.

log = logging.getLogger(__name__)


class Earlier(NamedTuple):
    """A file that has the form of what `score` writes."""

    digest: str
    is_vouched_for: bool
    """False if this store knows nothing of it, so that a changed label would go unnoticed."""


def check_replaceable(out: Location, store: Store) -> Earlier | None:
    """Refuses a file that holds anything but what `score` wrote. Returns None if there is none."""
    entry = out.stat()
    if not entry or not (entry.size or entry.is_special):
        return None
    if not entry.is_special:
        digest, receipt = _digest_of(out), store.read_or_set_aside(_receipt_of(out, store), read_table)
        if receipt and digest in receipt["digest"].to_pylist():
            return Earlier(digest, True)
        if not receipt and (counts := _count_labels(out)):
            summaries = list(_summaries_like(out, counts.scored, store))
            if not summaries or any(map(counts.match, summaries)):
                return Earlier(digest, bool(summaries))
    raise UserError(
        f"--out {out} exists, and `score` did not write it or it has been changed since. "
        "Name another file, or move that one away."
    )


def replace_with(draft: Location, out: Location, store: Store) -> None:
    """Puts the draft in the file's place. The receipt comes first and names both, in case of a kill."""
    earlier = check_replaceable(out, store)  # Again, since scoring can take hours.
    if earlier and not earlier.is_vouched_for:
        out.copy_to(kept := out.parent / f"{out.name}.{earlier.digest[:8]}.old")
        log.warning("This store has no record of %s, so what it held is kept as %s.", out, kept.name)
    digests = [_digest_of(draft), earlier.digest if earlier else None]
    store.replace(_receipt_of(out, store), encode_table(pa.table({"digest": digests})))
    draft.replace(out)


def _receipt_of(out: Location, store: Store) -> Location:
    return RECEIPTS.at(store, key_of(real_place(out).uri))


def _digest_of(file: Location) -> str:
    digest = hashlib.sha256()
    with file.open() as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class _Counts(NamedTuple):
    scored: int
    labels: Counter[str]

    def match(self, summary: Json) -> bool:
        expected = {each["label"]: round(each["share"] * self.scored) for each in summary["classes"]}
        return summary["scored"] == self.scored and all(self.labels[at] == n for at, n in expected.items())


def _count_labels(out: Location) -> _Counts | None:
    """Returns None unless the file has the form that `score` writes."""
    labels, scored = Counter[str](), 0
    try:
        with out.open() as stream:
            rows = _csv_rows(stream) if is_csv(out) else _parquet_rows(stream)
            if (header := next(rows, [])) not in _HEADERS:
                return None
            for cells in rows:
                row = dict(zip(header, cells, strict=True))
                if any(bool(row[name]) == bool(row["error"]) for name in ("label", "score")):
                    return None
                if row["label"]:
                    listed = without_apostrophe(row.get("labels", ""))
                    labels.update(listed.split(SEPARATOR) if listed else [without_apostrophe(row["label"])])
                    scored += 1
    except (ValueError, csv.Error, pa.ArrowException):
        return None
    return _Counts(scored, labels)


def _csv_rows(stream: BinaryIO) -> Iterator[list[str]]:
    return csv.reader(io.TextIOWrapper(stream, encoding="utf-8", newline=""), strict=True)


def _parquet_rows(stream: BinaryIO) -> Iterator[list[str]]:
    """Yields nothing for a file that another program has saved, and that has so lost our stamp."""
    parquet = pq.ParquetFile(stream)
    if (schema := parquet.schema_arrow).metadata == exported(schema.remove_metadata()).metadata:
        yield (names := [name for name in schema.names if name != FEATURES.name])
        for batch in parquet.iter_batches(columns=names):
            yield from text_rows(batch)


def _summaries_like(out: Location, scored: int, store: Store) -> Iterator[Json]:
    """Yields the summaries of the runs that wrote this path, or a file that it may be a copy of."""
    for run, _ in layout.RUNS.find(store):
        record = layout.STAGE_RESULTS.at(store, run.parent.name, run.name, "score")
        with suppress(Damaged, PermissionError):
            summary = StageRecord.read(record).summary
            if "classes" in summary and (summary["out"] == out.uri or summary["scored"] == scored):
                yield summary
