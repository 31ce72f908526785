"""What every source yields: a table with one record for each picture."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from imagepipeline_data.credentials import public_url, without_credentials
from imagepipeline_data.sources.doubts import Doubt, Precedent
from imagepipeline_data.sources.labelling import ONE_LABEL, Labelling
from imagepipeline_data.storage import Store


class Record(NamedTuple):
    key: str
    """What the user calls this picture. Unique within a source."""
    label: str | None = None
    """Its class or its classes: see `sources.labelling`."""
    sha1: str | None = None
    """The picture's identity: the hex digest of its content. None only beside an `error`."""
    error: str | None = None
    """Why the picture cannot be had. It is listed among the rejects."""

    reader: str = "file"
    """How to get the bytes at `uri`: see `sources.readers`."""
    uri: str | None = None
    offset: int | None = None
    length: int | None = None
    member: str | None = None
    """What else the reader needs: the column, array or layout inside `uri`, the size and time of a whole
    file, the largest image size that a thumbnail serves, or the full URL until it is fetched."""

    group: str | None = None
    """Pictures of one group share a split."""
    split: str | None = None
    """`train`, `validation` or `test`, where the user chose."""
    weight: float | None = None
    test_set: str | None = None
    """The name of the extra test set that holds this picture."""

    page: str | None = None
    """Where people can see the picture. Empty if its URL opens only with credentials."""
    licence: str | None = None
    author: str | None = None
    category_path: list[str] | None = None
    """From the class's own category down to the one that holds the picture."""
    depth: int | None = None


_TYPES = {
    "offset": pa.int64(),
    "length": pa.int64(),
    "weight": pa.float32(),
    "category_path": pa.list_(pa.string()),
    "depth": pa.int32(),
}
SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Record._fields])
CORRECTED_SCHEMA = pa.schema([("key", pa.string()), ("label", pa.string()), ("sha1", pa.string())])
REVIEWED_SCHEMA = pa.schema([*SCHEMA, ("was", pa.string()), ("is_test", pa.bool_())])
ADDRESS_COLUMNS = ("reader", "uri", "offset", "length", "member")


def table_of(records: Iterable[Record]) -> pa.Table:
    """Packs records as they come, so that only a few thousand are ever Python objects."""
    batches = [
        pa.record_batch(list(zip(*some, strict=True)), schema=SCHEMA) for some in chunked(records, 4096)
    ]
    return with_public_urls(pa.Table.from_batches(batches, SCHEMA))


def with_public_urls(records: pa.Table) -> pa.Table:
    """Takes the credentials out of the URLs in the columns that are shown and stored."""
    for name, clean in (("key", public_url), ("group", public_url), ("error", without_credentials)):
        records = with_column(records, name, _cleaned(records[name], clean))
    return records


def public_keys(keys: pa.Array) -> pa.Array:
    """Returns the keys as a source gives them, which is without any URL's credentials."""
    return _cleaned(keys, public_url)


def _cleaned(texts: pa.Array | pa.ChunkedArray, clean: Callable[[str], str]) -> pa.Array | pa.ChunkedArray:
    if not len(some := texts.filter(pc.match_substring_regex(texts, "://.*[?@]")).unique()):
        return texts
    cleaned = pa.array((clean(text.as_py()) for text in some), texts.type)
    return pc.coalesce(cleaned.take(pc.index_in(texts, some)), texts)


def records_of(table: pa.Table) -> Iterator[Record]:
    """The reverse, for a table with `key` and any other columns of `SCHEMA`."""
    for batch in table.to_batches(1024):
        yield from (Record(**row) for row in batch.to_pylist())


def with_column(records: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return records.set_column(SCHEMA.get_field_index(name), name, values.cast(SCHEMA.field(name).type))


class Reviewed(NamedTuple):
    """What a person decided about a picture in `review`, in the model's names for the classes."""

    key: str
    sha1: str
    was: str | None
    label: str | None
    """None leaves it out."""
    is_test: bool = False
    copy: Record | None = None
    """What joins the source, if that lacks the picture."""


@dataclass(frozen=True)
class Listing:
    records: pa.Table
    """In `SCHEMA`, and in the same order whenever the source is the same."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as a redirect that was followed. Logged, and shown in the report."""
    downloaded: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    """JSON-like facts that a version should keep about its source."""
    warnings: tuple[str, ...] = ()
    """What had no effect or may be out of date, such as a correction of no picture. For the verdict."""
    doubts: tuple[Doubt, ...] = ()
    """What suggests that the source is misread. Each stops the run, unless the model keeps that reading."""
    corrected: pa.Table = field(default_factory=CORRECTED_SCHEMA.empty_table)
    """The pictures that the job relabels or, with a null label, leaves out. `sha1` is the row's, if any."""
    confirmed: tuple[str, ...] = ()
    """The keys of the pictures to which a correction gives a label, even the one that they had."""
    reviewed: pa.Table = field(default_factory=REVIEWED_SCHEMA.empty_table)
    """The pictures that a review has settled, under the model's names. Those left out have no label."""

    def __post_init__(self) -> None:
        for name in ("notes", "warnings"):  # They quote the user's files.
            object.__setattr__(self, name, tuple(map(without_credentials, getattr(self, name))))

    def noting(self, *notes: str) -> Listing:
        """Puts these notes first."""
        return replace(self, notes=(*notes, *self.notes))

    def warning_of(self, *warnings: str) -> Listing:
        return replace(self, warnings=(*self.warnings, *warnings))

    def doubting(self, *doubts: Doubt) -> Listing:
        return replace(self, doubts=(*self.doubts, *doubts))

    def then(self, step: Listing) -> Listing:
        """Returns the records of a later step, with what both have to say."""
        listing = replace(self, records=step.records, notes=(*self.notes, *step.notes))
        return listing.warning_of(*step.warnings).doubting(*step.doubts)


def joined(parts: Sequence[Listing]) -> Listing:
    return Listing(
        pa.concat_tables([SCHEMA.empty_table(), *(part.records for part in parts)]),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        doubts=tuple(doubt for part in parts for doubt in part.doubts),
    )


@dataclass(frozen=True)
class Request:
    """Who is asking a source for its pictures."""

    store: Store
    name: str
    """The model's name, under which a source may remember choices in the store."""
    min_side: int
    """The fewest pixels that a picture's shorter side should have, for sources that offer several sizes."""
    as_of: datetime | None = None
    """Leave out what was added later, for sources that know. None means everything."""
    labelled: bool = True
    """False when scoring, which needs no labels."""
    range: tuple[float, float] | None = None
    """The job's `image.range`, for sources that hold numbers instead of files."""
    grouped: bool = False
    """Whether the user's groups are wanted even without labels, as they are for picking."""
    load_hook: Callable[[str], Callable[..., Any]] | None = None
    """Finds a function of the user's."""
    labelling: Labelling = ONE_LABEL
    separator: str | None = None
    """What else stands between a picture's several labels."""
    has_pixels: bool = False
    """Whether a table has the pictures' bytes, so that their paths need not exist."""
    reviewed: Callable[[Collection[str]], Sequence[Reviewed]] | None = None
    """Gives the model's decisions, if it has any. It takes the source's classes, after `source.rename`."""
    max_rejected: float = 0.05
    """The share of the pictures that may be on hosts which are down."""
    keep: Sequence[str] = ()
    """The job's `source.keep`."""
    precedent: Precedent = field(default_factory=Precedent)

    def is_as_meant(self, name: str) -> bool:
        """Returns whether the job takes this class or key as it is."""
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in self.keep)
