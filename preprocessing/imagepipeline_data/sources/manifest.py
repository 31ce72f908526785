"""A list of files and their labels."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.credentials import public_url
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import (
    PATH,
    ROLES,
    Remarks,
    candidates,
    choose_columns,
    labelled_record,
    named_roles,
    open_roles,
    roles_for,
)
from imagepipeline_data.sources.dialects import translated
from imagepipeline_data.sources.files import SourceFile, find_files, readable, scan_files
from imagepipeline_data.sources.labelling import Labelling, TooManyLabels
from imagepipeline_data.sources.labels import within_the_class_limit, without_unlabelled
from imagepipeline_data.sources.listing import Listing, Record, Request, records_of, table_of
from imagepipeline_data.sources.other_columns import Unused, roles_in_files
from imagepipeline_data.sources.paths import Finder
from imagepipeline_data.sources.settings import ManifestSettings
from imagepipeline_data.sources.sheets import CELL_LIMIT, MAX_CELL, Sheet, open_sheet
from imagepipeline_data.sources.words import holds_annotations, split_of_path, text_of
from imagepipeline_data.storage import Location

_PROBED_ROWS = 20
_ROOT = "source.manifest.root"
_MOST_MISSING_AT_THE_START = 10_000


def list_manifest(settings: ManifestSettings, request: Request, section: str = "source.manifest") -> Listing:
    """Lists a manifest's files, which are not yet hashed. `section` is where the user can name columns."""
    manifests = Manifests(settings, request, section)
    remarks, files = manifests.remarks, manifests.files

    def scan(file: SourceFile) -> pa.Table:
        sheet, records = manifests.opened(file)[0], table_of(manifests.located(file, more))
        if sheet.lists_unlabelled and request.labelled:
            records, notes = without_unlabelled(records, file.name)
            remarks.notes.update(notes)
        for doubt in sheet.doubts:
            remarks.doubt(doubt)
        return records

    more = roles_in_files(files, manifests.unused_in, open_roles(settings.columns), remarks, request)
    return remarks.beside(_with_tokens_apart(scan_files(files, scan)))


class Manifests:
    """A source's lists, which are read a row at a time."""

    def __init__(
        self, settings: ManifestSettings, request: Request, section: str = "source.manifest"
    ) -> None:
        if settings.root and not Location.parse(settings.root).exists():
            raise UserError(f"{_ROOT}: {settings.root} does not exist. Give the pictures' folder.")
        usual = {**PATH, **roles_for(request)}
        self._settings, self._request = settings, request
        self._wanted = candidates(usual, settings.columns)
        self.remarks = Remarks(f"{section}.columns", named_roles(usual, settings.columns), request.precedent)
        self.files = find_files(settings, "source.manifest")
        self.opened = functools.lru_cache(maxsize=2)(self._opened)

    def _opened(self, file: SourceFile) -> tuple[Sheet, dict[str, str]]:
        sheet = open_sheet(file.location, list(self._wanted.values()), self._settings.encoding)
        sheet = translated(sheet, self._wanted, self._request.labelling)
        _check_kind(sheet, file.location)
        required = {"path", "label", *self.remarks.named}
        return sheet, choose_columns(sheet.names, self._wanted, required, file.location, self.remarks.setting)

    def unused_in(self, file: SourceFile) -> Unused:
        sheet, columns = self.opened(file)
        return Unused(
            [name for name in sheet.names if name not in columns.values()],
            lambda names: (cells for _, cells in sheet.rows([columns["path"], columns["label"], *names])),
            columns,
        )

    def written(self) -> Iterator[Record]:
        """Yields every row as it was written, without looking for its file."""
        for file in self.files:
            with readable(file):
                yield from _records(*self.opened(file), file, self._request.labelling)

    def located(self, file: SourceFile, more: Mapping[str, str], *, defer: bool = False) -> Iterator[Record]:
        """Yields each row with its file's place and stamp. `more` has further columns to use, by role.

        `defer` leaves remote files for `paths.Finders`, after enough rows to show a wrong root.
        """
        settings, request, remarks = self._settings, self._request, self.remarks
        sheet, columns = self.opened(file)
        columns = remarks.checked(
            columns | {role: name for role, name in more.items() if name in sheet.names}, sheet.names
        )
        if not (settings.encoding or sheet.encoding.startswith("utf")):
            remarks.notes.add(
                f"{file.name} was read as {sheet.encoding}. If names look odd, set source.manifest.encoding."
            )
        if sheet.dialect:
            remarks.notes.add(f"Read {file.name} as {sheet.dialect}.")
        rows = within_the_class_limit(
            _records(sheet, columns, file, request.labelling), str(file.location), request
        )
        found = _located(rows, settings, file, remarks, defer)
        return found if request.has_pixels else _unless_all_missing(found, file, request)


class Tokens:
    """URLs that differ only in a token may be different pictures, so each gets a key of its own."""

    def __init__(self, urls: Iterable[str]) -> None:
        """Holds 16 bytes for each URL that has credentials, and afterwards only the ambiguous ones."""
        pairs = ((hash(public), hash(url)) for url in urls if (public := public_url(url)) != url)
        hashes = np.unique(np.fromiter(pairs, np.dtype((np.int64, 2))), axis=0)[:, 0]
        self.ambiguous = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())

    def apart(self, record: Record) -> Record:
        if record.reader != "url" or record.member is None or hash(record.uri) not in self.ambiguous:
            return record
        url = public_url(record.member, tokens_identify=True)
        return record._replace(key=_key_of(url), uri=url)


def _with_tokens_apart(records: pa.Table) -> pa.Table:
    secured = records.filter((pc.field("reader") == "url") & (pc.field("uri") != pc.field("member")))
    tokens = Tokens(url.as_py() for url in secured["member"])
    return table_of(map(tokens.apart, records_of(records))) if tokens.ambiguous else records


def _key_of(path: str) -> str:
    return unicodedata.normalize("NFC", public_url(path).replace("\\", "/")).removeprefix("./")


def _check_kind(sheet: Sheet, file: Location) -> None:
    if not sheet.names:
        raise UserError(f"{file} is empty. A manifest starts with a header such as `path,label`.")
    if any(name.startswith("image.") for name in sheet.names) and not {*PATH["path"][:3]} & {*sheet.names}:
        raise UserError(f"{file} holds the pictures themselves. Give it as `source: {{table: {file.name}}}`.")


def _records(
    sheet: Sheet, columns: dict[str, str], file: SourceFile, labelling: Labelling
) -> Iterator[Record]:
    """Each row, with its path in `uri` as it was written."""
    for place, row in sheet.rows(list(columns.values())):
        cells = dict(zip(columns, row, strict=True))
        try:
            if isinstance(cells["path"], bytes) and b"\0" in cells["path"]:
                raise ValueError(f"this is a picture, not a path. Give `source: {{table: {file.name}}}`.")
            if any(isinstance(cell, str | bytes) and len(cell) > MAX_CELL for cell in row):
                raise ValueError(f"a cell is too long. {CELL_LIMIT}")
            if path := text_of(cells["path"]):
                record = Record(_key_of(path), uri=path)
            else:
                record = Record(f"{file.name}, {place}", error="it has no path")
            yield labelled_record(record, cells, labelling) if cells.keys() & ROLES else record
        except TooManyLabels:
            yield record._replace(
                error="it has several labels, and may have only one unless task is multi_label"
            )
        except ValueError as error:
            raise UserError(f"{file.location}, {place}: {error}") from None


def _unless_all_missing(records: Iterator[Record], file: SourceFile, request: Request) -> Iterator[Record]:
    """Passes the records on, unless a long list starts with nothing but files that are not there."""
    missing = []
    for record in records:
        yield record
        if not record.error:
            break
        if record.label or not request.labelled:  # An unlabelled picture is allowed to be absent.
            missing.append(record)
        if len(missing) == _MOST_MISSING_AT_THE_START:
            raise UserError(
                f"{file.location} starts with {len(missing):,} pictures of which none can be used. "
                f'The first is "{missing[0].key}": {missing[0].error}. Paths start at the manifest\'s '
                "folder, or at source.manifest.root. If the root is right, delete those rows."
            )
    yield from records


def _located(
    records: Iterator[Record], settings: ManifestSettings, file: SourceFile, remarks: Remarks, defer: bool
) -> Iterator[Record]:
    first = list(itertools.islice(records, _PROBED_ROWS))
    split = file.split or split_of_path(file.location.name) or "train"
    root = Location.parse(settings.root) if settings.root else file.location.parent
    finder, records = Finder.for_paths(root, first, split, _ROOT), itertools.chain(first, records)
    if not settings.root and holds_annotations(root.name) and not any(map(finder.has, first)):
        finder = Finder.for_paths(root.parent, first, split, _ROOT)
    if finder != Finder(root):
        remarks.notes.add(f"The pictures of {file.name} were found below {finder.root}.")
    yield from finder.all_located(itertools.islice(records, _MOST_MISSING_AT_THE_START if defer else None))
    yield from map(finder.deferred, records)
