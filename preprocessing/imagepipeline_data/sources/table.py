"""Parquet or Avro files that hold the pictures themselves, as a source or as the pixels for another."""

import base64
import binascii
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.keys import key_of_rows
from imagepipeline_data.sources.class_labels import as_hugging_face_means, class_labels, with_label_among
from imagepipeline_data.sources.columnar import Place, Table, open_table
from imagepipeline_data.sources.columns import (
    ROLES,
    Names,
    Remarks,
    candidates,
    choose_columns,
    column_among,
    labelled_record,
    named_roles,
    open_roles,
    roles_for,
)
from imagepipeline_data.sources.dialects import one_hot
from imagepipeline_data.sources.files import SourceFile, cached_scan, find_files, scan_files
from imagepipeline_data.sources.hashes import identified
from imagepipeline_data.sources.labelling import ONE_LABEL, Labelling
from imagepipeline_data.sources.listing import (
    ADDRESS_COLUMNS,
    Listing,
    Record,
    Request,
    records_of,
    table_of,
    with_column,
)
from imagepipeline_data.sources.other_columns import Unused, roles_in_files
from imagepipeline_data.sources.selection import Spelling
from imagepipeline_data.sources.settings import TableSettings
from imagepipeline_data.sources.sheets import Rows, Sheet
from imagepipeline_data.sources.words import text_of
from imagepipeline_data.storage import Location, Store

_PICTURE = {
    "image": (
        *("image.image_bytes_b64", "image.bytes", "image.image_bytes", "image_bytes_b64", "image_bytes"),
        *("image", "img.bytes", "img", "bytes", "content", "jpg", "png"),
    ),
    "key": ("key", "image_file_name", "file_name", "path", "image.path", "image_id", "id"),
    "error": ("image.error", "error"),
}


class _Layout(NamedTuple):
    columns: dict[str, str]
    """By role."""
    flags: list[str]
    others: list[str]
    classes: dict[str | None, list[str]]


def list_table(
    settings: TableSettings, request: Request, section: str = "source.table", files: Sequence[SourceFile] = ()
) -> Listing:
    """Lists all the source's files, or only `files`."""
    usual = {**_PICTURE, **roles_for(request)}
    wanted, named = candidates(usual, settings.columns), named_roles(usual, settings.columns)
    remarks, labelling = Remarks(f"{section}.columns", named, request.precedent), request.labelling

    @functools.cache
    def layout_of(file: SourceFile) -> _Layout:
        with open_table(file.location) as table:
            classes = class_labels(table)
            names = with_label_among(wanted, table, classes, remarks)
            flags = _flag_columns(table, names, file, labelling)
            required = {"image", *([] if flags else ["label"]), *named}
            columns = choose_columns(table.names, names, required, file.location, remarks.setting)
            others = [name for name in table.short_names if name not in (*columns.values(), *flags)]
            return _Layout(columns, flags, others, classes)

    def unused_in(file: SourceFile) -> Unused:
        columns, flags, others, _ = layout_of(file)

        def rows(names: Sequence[str]) -> Iterator[list[Any]]:
            labels = flags or [columns["label"]]
            with open_table(file.location) as table:
                for _, cells in itertools.islice(table.rows([*labels, *names]), table.cheap_rows):
                    label = (
                        one_hot.marked(dict(zip(flags, cells, strict=False)), flags) if flags else cells[0]
                    )
                    yield [None, label, *cells[len(labels) :]]

        return Unused(others, rows, columns)

    def scan(file: SourceFile) -> pa.Table:
        columns, flags, others, classes = layout_of(file)
        columns = remarks.checked(
            columns | {role: name for role, name in more.items() if name in others}, others
        )

        def hashed() -> pa.Table:
            with open_table(file.location) as table:
                return _hashed(file, _rows(table, columns, file, labelling, flags))

        records = cached_scan(request.store, file, ("table", columns, *labelling.key, *flags), hashed)
        if (label := columns.get("label")) in classes:
            return as_hugging_face_means(records, classes[label], file, settings, remarks, labelling)
        return records

    files = files or find_files(settings, "source.table")
    more = roles_in_files(files, unused_in, open_roles(settings.columns), remarks, request)
    return remarks.beside(scan_files(files, scan))


def with_pixels(records: pa.Table, settings: TableSettings, store: Store, spelling: Spelling) -> pa.Table:
    """Points the records that the table has at it. Keys are compared in their `spelling`."""
    keys = spelling(records["key"].combine_chunks())
    files = find_files(settings, "source.pixels")
    found = pixels_in(files, settings, store, lambda others: pc.is_in(spelling(others), value_set=keys))
    return pointed_at(found, records, spelling)


def pixels_in(
    files: Sequence[SourceFile], settings: TableSettings, store: Store, are_wanted: Callable[[pa.Array], Any]
) -> pa.Table:
    """Returns the rows that have a picture and a wanted key. The table may hold a whole wiki."""
    wanted, named = candidates(_PICTURE, settings.columns), named_roles(_PICTURE, settings.columns)

    def scan(file: SourceFile) -> pa.Table:
        with open_table(file.location) as table:
            required = {"image", "key", *named}
            columns = choose_columns(table.names, wanted, required, file.location, "source.pixels.columns")
            rows = cached_scan(store, file, ("keys", columns), lambda: table_of(_rows(table, columns, file)))
        if not len(hits := rows.filter(are_wanted(rows["key"].combine_chunks()))):
            return hits
        scan_key = ("hits", columns, key_of_rows(hits["key"].to_pylist()))
        return cached_scan(store, file, scan_key, lambda: _hashed(file, records_of(hits)))

    return scan_files(files, scan).filter(pc.field("error").is_null())


def pointed_at(found: pa.Table, records: pa.Table, spelling: Spelling) -> pa.Table:
    """Gives each record the picture of the first row in `found` that has its key."""
    matches = pc.index_in(*(spelling(each["key"].combine_chunks()) for each in (records, found)))
    for name in ("sha1", "error", *ADDRESS_COLUMNS):
        column = pc.if_else(pc.is_valid(matches), found[name].take(matches), records[name])
        records = with_column(records, name, column)
    return records


def read_table_pictures(file: Location, records: Iterable[Record]) -> Iterator[bytes | UnreadablePicture]:
    """A record's `member` is the row's number in its block, a space, and the column."""
    with open_table(file) as table:
        for column, run in itertools.groupby(records, lambda record: str(record.member).partition(" ")[2]):
            places = (Place(record.offset or 0, int(str(record.member).partition(" ")[0])) for record in run)
            yield from (_bytes_of(cell, column) for cell in table.values(column, places))


def _flag_columns(table: Table, wanted: Names, file: SourceFile, labelling: Labelling) -> list[str]:
    """Returns the columns of 0 and 1 that stand for a picture's several labels, if no column lists them."""
    roles = {role: column_among(table.names, names) for role, names in wanted.items()}
    if labelling.is_exclusive or roles.get("label") or "label" not in roles:
        return []

    def rows(names: Sequence[str]) -> Rows:
        return ((f"row {number}", cells) for number, (_, cells) in enumerate(table.rows(names), 1))

    others = [name for name in table.names if name not in roles.values()]
    return one_hot.classes_among(Sheet(file.location, others, rows), others, labelling)


def _rows(
    table: Table,
    columns: dict[str, str],
    file: SourceFile,
    labelling: Labelling = ONE_LABEL,
    flags: Sequence[str] = (),
) -> Iterator[Record]:
    """Every row's record, without touching the pictures."""
    roles = [role for role in columns if role != "image"]
    rows = table.rows([*(columns[role] for role in roles), *flags], file.rows)
    for number, (place, row) in enumerate(rows, file.rows.start if file.rows else 0):
        cells = dict(zip(roles, row, strict=False))
        if flags:
            cells["label"] = one_hot.marked(dict(zip(flags, row[len(roles) :], strict=True)), flags)
        try:
            problem = text_of(cells.get("error") or None)
            record = Record(
                text_of(cells.get("key")) or f"{file.name}#{number}",
                error=problem and f"the table has an error for it: {problem}",
                reader="table",
                uri=file.location.uri,
                offset=place.offset,
                member=f"{place.row} {columns['image']}",
            )
            yield labelled_record(record, cells, labelling) if cells.keys() & ROLES else record
        except ValueError as error:
            raise UserError(f"{file.location}, row {number + 1}: {error}") from None


def _hashed(file: SourceFile, records: Iterable[Record]) -> pa.Table:
    records, addresses = itertools.tee(records)
    return table_of(map(identified, records, read_table_pictures(file.location, addresses)))


def _bytes_of(cell: Any, column: str) -> bytes | UnreadablePicture:
    if not cell:
        return UnreadablePicture(f'its "{column}" is empty')
    if isinstance(cell, bytes) and not column.lower().endswith(("b64", "base64")):
        return cell
    try:
        text = cell.encode() if isinstance(cell, str) else cell
        # After the comma of a data URL, and with the line breaks that MIME encoders add.
        return base64.b64decode(b"".join(text.rpartition(b",")[2].split()), altchars=b"-_", validate=True)
    except (binascii.Error, AttributeError):
        return UnreadablePicture(f'its "{column}" holds neither bytes nor base64')
