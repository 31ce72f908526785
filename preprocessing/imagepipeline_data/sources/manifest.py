"""A list of files and their labels."""

import errno
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import (
    LABELLING,
    candidates,
    choose_columns,
    column_notes,
    labelled_record,
    named_roles,
    text_of,
)
from imagepipeline_data.sources.files import SourceFile, find_files, scan_files
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.sources.settings import ManifestSettings
from imagepipeline_data.sources.sheets import Sheet, open_sheet
from imagepipeline_data.storage import Entry, Location

_SETTING = "source.manifest.columns"
_PATH = {
    "path": (
        *("path", "file_path", "image_path", "img_path", "filename", "filenames", "file", "image_file"),
        *("image_file_name", "image", "img", "photo", "picture", "uri", "key", "image_name"),
    )
}
_PICTURE_NAME = re.compile(r"\.(jpe?g|png|gif|webp|tiff?|bmp)\b", re.IGNORECASE)
_REMOTE_THREADS = 16
_NO_SUCH_NAME = (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP)


def list_manifest(settings: ManifestSettings, request: Request) -> Listing:
    """Lists a manifest's files, which are not yet hashed."""
    if settings.root and not Location.parse(settings.root).exists():
        raise UserError(f"source.manifest.root: {settings.root} does not exist. Give the pictures' folder.")
    usual = {**_PATH, **LABELLING} if request.labelled else _PATH
    wanted, named = candidates(usual, settings.columns), named_roles(usual, settings.columns)
    notes: set[str] = set()

    def scan(file: SourceFile) -> pa.Table:
        sheet = open_sheet(file.location, list(wanted.values()), settings.encoding)
        _check_kind(sheet, file.location)
        columns = choose_columns(sheet.names, wanted, {"path", "label", *named}, file.location, _SETTING)
        notes.update(column_notes(columns, file.location, named, _SETTING))
        if not (settings.encoding or sheet.encoding.startswith("utf")):
            notes.add(
                f"{file.name} was read as {sheet.encoding}. If names look odd, set source.manifest.encoding."
            )
        root = Location.parse(settings.root) if settings.root else file.location.parent
        return table_of(_located(_records(sheet, columns, file), root))

    records = scan_files(find_files(settings, "source.manifest"), scan)
    return Listing(records, tuple(sorted(notes)))


def _check_kind(sheet: Sheet, file: Location) -> None:
    if not sheet.names:
        raise UserError(f"{file} is empty. A manifest starts with a header such as `path,label`.")
    if not sheet.has_header and any(map(_PICTURE_NAME.search, sheet.names)):
        raise UserError(
            f"{file} has no header. Add a first line that names the columns, such as `path,label`."
        )
    if any(name.startswith("image.") for name in sheet.names) and not {*_PATH["path"][:3]} & {*sheet.names}:
        raise UserError(f"{file} holds the pictures themselves. Give it as `source: {{table: {file.name}}}`.")


def _records(sheet: Sheet, columns: dict[str, str], file: SourceFile) -> Iterator[Record]:
    """Each row, with its path in `uri` as it was written."""
    for place, row in sheet.rows(list(columns.values())):
        cells = dict(zip(columns, row, strict=True))
        try:
            if isinstance(cells["path"], bytes) and b"\0" in cells["path"]:
                raise ValueError(f"this is a picture, not a path. Give `source: {{table: {file.name}}}`.")
            if path := text_of(cells["path"]):
                key = unicodedata.normalize("NFC", path.replace("\\", "/")).removeprefix("./")
                record = Record(key, uri=path)
            else:
                record = Record(f"{file.name}, {place}", error="it has no path")
            yield labelled_record(record, cells) if "label" in cells else record
        except ValueError as error:
            raise UserError(f"{file.location}, {place}: {error}") from None


def _located(records: Iterator[Record], root: Location) -> Iterator[Record]:
    def locate(record: Record) -> Record:
        if record.error or record.uri is None:
            return record._replace(uri=None)
        if re.match(r"[A-Za-z]:/|(?!hdfs:|file:)[a-z][a-z0-9]+://", record.key):
            reason = "it is on another machine: give a path below source.manifest.root, or an hdfs:// URI"
            return record._replace(uri=None, error=reason)
        location, entry = _find(root, record.uri, record.key)
        found = file_record(record.key, record.label, location.uri, entry, record.split)
        return found._replace(group=record.group, weight=record.weight)

    if root.is_local:
        yield from map(locate, records)
        return
    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        while some := list(itertools.islice(records, 1024)):
            yield from pool.map(locate, some)


def _find(root: Location, written: str, tidied: str) -> tuple[Location, Entry | None]:
    """The file as it was written, or else with forward slashes and accents in either Unicode form."""
    for path in dict.fromkeys([written, tidied, unicodedata.normalize("NFD", tidied)]):
        location = _below(root, path)
        try:
            if (location.is_local or ":" not in location.path) and (entry := location.stat()):
                return location, entry
        except UnicodeEncodeError as error:
            raise UserError(
                f'"{path}" cannot be opened while file names are {error.encoding}. Set LANG=C.UTF-8.'
            ) from None
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_SUCH_NAME:
                raise
    return _below(root, tidied), None


def _below(root: Location, path: str) -> Location:
    if path.startswith(("hdfs://", "file://", "~/")):
        return Location.parse(path)
    return Location(root.origin, posixpath.normpath(posixpath.join(root.path, path)))
