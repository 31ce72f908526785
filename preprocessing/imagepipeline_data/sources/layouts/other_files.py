"""Accounts for the files that a layout has not read, which may hold labels, splits or groups.

Those are the files that name many of the pictures or have a value for each, and any kind of file that many
pictures have one of. What can be read as a table goes by its columns, and the rest is doubted.
"""

import functools
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from typing import Any

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.columns import PATH, ROLES, column_among
from imagepipeline_data.sources.dialects import translated
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.files import is_notice
from imagepipeline_data.sources.layouts.folder_sheets import labels_by_folder, sorts_folders
from imagepipeline_data.sources.layouts.picture_index import PictureIndex
from imagepipeline_data.sources.layouts.side_tables import SideTable, is_output, with_side_table
from imagepipeline_data.sources.layouts.sidecars import cells_in
from imagepipeline_data.sources.layouts.split_lists import split_of_list, with_lists
from imagepipeline_data.sources.layouts.tree import Tree, printable, to_ignore
from imagepipeline_data.sources.listing import Listing
from imagepipeline_data.sources.other_columns import cell_text, repeats
from imagepipeline_data.sources.settings import kind_of_file
from imagepipeline_data.sources.sheets import open_sheet
from imagepipeline_data.sources.words import names_a_picture, stem_of

_OF_OTHER_PROGRAMS = re.compile(
    r"\.(md|rst|html?|pdf|docx?|rtf|py|ipynb|sh|log|xmp|aae|pp3|dop|md5|sha\d+|sfv|crc"
    r"|zip|tar|tar\.gz|tgz|7z|rar|mp4|mov|avi|mkv|webm|mp3|wav|ogg)$",
    re.IGNORECASE,
)
"""Prose, code, copies and the notes of photo editors. These count only under a telling name."""
_TELLING = re.compile(r"labels|annotation|annos|split|folds|setid", re.IGNORECASE)
_CREDIT = re.compile(rb"://|[0-9a-fA-F]{32}|(?i:\bcc[ -](by|0)|\bby\s|copyright|\(c\)|\xc2\xa9)")
_MANY, _SIDECARS = 0.05, 0.2
_MOST_FILES, _MOST_BYTES, _SIDECARS_LOOKED_AT = 200, 8 << 20, 400


def with_other_files(listing: Listing, tree: Tree, layout: str) -> Listing:
    """`layout` is the one that gave the listing."""
    paths = [prefix + name for prefix, contents in tree.walk() for name in contents.others]
    paths = [path for path in paths if path not in tree.used and not _is_for_people(path)]
    return _Accounts(listing, tree, layout).settled(paths) if paths else listing


def _is_for_people(path: str) -> bool:
    name = path.rpartition("/")[2]
    if is_notice(name) or name.startswith("~$") or "submission" in name.lower():
        return True
    return bool(_OF_OTHER_PROGRAMS.search(name)) and not _TELLING.search(name)


def _has_a_value_each(data: bytes, lines: list[bytes], pictures: int) -> bool:
    """Returns whether a file is a NumPy array of that length, or has so many lines whose ends repeat."""
    if data.startswith(b"\x93NUMPY"):
        return bool(re.search(rb"'shape': \(%d,( 1)?\)" % pictures, data[:256]))
    ends = [re.split(rb"[\s,;]", line.strip())[-1].decode("latin-1") for line in lines[: pictures + 2]]
    return len(lines) - pictures in (0, 1) and repeats(ends)


class _Accounts:
    def __init__(self, listing: Listing, tree: Tree, layout: str) -> None:
        self._listing, self._tree, self._layout = listing, tree, layout
        self._index = PictureIndex(tree, listing.records)
        self._lists: dict[str, set[int]] = {}
        """The pictures of each file that may be a split."""

    def settled(self, paths: list[str]) -> Listing:
        kinds: dict[str, list[str]] = defaultdict(list)
        rest: list[str] = []
        for path in paths:
            if self._tree.location_of(path).uri not in self._index.uris:  # Or else the decoder judges it.
                is_sidecar = stem_of(path) in self._index.stems
                (kinds[path.rpartition(".")[2]] if is_sidecar else rest).append(path)
        for suffix, files in kinds.items():
            if len(files) >= max(2, _SIDECARS * self._index.listed):
                self._on_sidecars(f"*.{suffix}", files)
        rest.sort(key=lambda path: (kind_of_file(path) != "manifest", path.count("/")))
        for path in rest[:_MOST_FILES]:
            self._on_file(path)
        return with_lists(self._listing, self._lists, self._index, self._tree)

    def _on_sidecars(self, pattern: str, files: list[str]) -> None:
        def table(some: list[str]) -> SideTable | None:
            rows = [
                (self._index.find(stem_of(path), path), cells_in(self._tree.location_of(path)))
                for path in some
            ]
            read = [(at, cells) for at, cells in rows if at is not None and cells is not None]
            listed = [(at, cells) for at, cells in read if at < self._index.listed]
            return SideTable(f"the {pattern} files", pattern, listed) if 2 * len(read) > len(some) else None

        # Neighbours show what repeats, and those spread over the list show what varies.
        some = sorted(
            {*files[: _SIDECARS_LOOKED_AT // 2], *files[:: -(-2 * len(files) // _SIDECARS_LOOKED_AT)]}
        )
        if sample := table(some):
            trial = self._with(sample)
            is_used = not trial.records.equals(self._listing.records)
            self._take(table(files) or sample if is_used and len(some) < len(files) else sample)
        elif not all(map(self._has_its_label, some)):
            self._unreadable(
                pattern,
                f'{counted(len(files), "picture", "has/have")} a file such as "{printable(files[0])}"',
            )

    def _has_its_label(self, path: str) -> bool:
        at = self._index.find(stem_of(path), path)
        label = (
            self._listing.records["label"][at].as_py() if at is not None and at < self._index.listed else None
        )
        return bool(label and not label.isdecimal() and f">{label}<".encode() in self._start_of(path))

    def _on_file(self, path: str) -> None:
        data = self._start_of(path)
        text = data.replace(b"\0", b"")  # That makes ASCII of UTF-16.
        found, tried = self._index.named_in(text, path)
        names_many = len(found) >= max(2, _MANY * tried)
        if (names_many or kind_of_file(path) == "manifest") and self._on_table(path):
            return
        lines, name = text.splitlines(), printable(path)
        if names_many:
            naming = [line for line in lines if any(each in line for each in found[:10])]
            is_markup = text.lstrip(b"\xef\xbb\xbf\xff\xfe \r\n").startswith((b"{", b"[", b"<"))
            if is_markup or len(naming) < 2 or not all(map(_CREDIT.search, naming)):
                self._unreadable(path, f"{name} names about {len(found) / tried:.0%} of the pictures")
        elif _has_a_value_each(data, lines, len(self._index.near(path))):
            self._unreadable(path, f"{name} has a value for each picture")
        elif _TELLING.search(path.rpartition("/")[2]) and b"\0\0" in data[:4096]:
            self._unreadable(path, f"{name} is named like a file of labels or splits")
        elif kind_of_file(path) == "manifest" and sorts_folders(self._tree.location_of(path), self._folders):
            self._unreadable(path, f"{name} lists folders, and not their pictures")

    @functools.cached_property
    def _folders(self) -> dict[str, str | None]:
        return labels_by_folder(self._index.paths, self._listing.records["label"].to_pylist())

    def _on_table(self, path: str) -> bool:
        """Returns False unless the file is a table whose rows are pictures."""
        try:
            names, rows = self._rows_of(path)
        except UserError:
            return False
        if not rows or len(rows) < _MANY * len(self._index.near(path)):
            return False
        if is_output(names):
            note = f"{printable(path)} was passed over. If it corrects labels, list it in source.corrections."
            self._listing = self._listing.then(Listing(self._listing.records, (note,)))
            return True
        listed = [(at, cells) for at, cells in rows if at < self._index.listed]
        self._on_left_out(path, names, [cells for at, cells in rows if at >= self._index.listed])
        if listed and (split_of_list(path) or not names):
            self._lists[path] = {at for at, _ in listed}
        self._take(SideTable(printable(path), path, listed))
        return True

    def _on_left_out(self, path: str, names: list[str], rows: list[dict[str, Any]]) -> None:
        """Takes the rows of pictures that the layout does not list."""
        classes = {*self._listing.records["label"].unique().to_pylist()}
        columns = {name: {cell_text(row[name]) for row in rows} - {None} for name in names}
        if not self._tree.settings.layout and any(
            len(values) > 1 and (column_among([name], ROLES["label"]) or values <= classes)
            for name, values in columns.items()
        ):
            ways = [
                ("To use them", "list all the pictures in one manifest, and give that as the source"),
                ("To pass over it", to_ignore(path)),
            ]
            problem = f"{printable(path)} has labels for {len(rows):,} pictures that would be left out."
            self._listing = self._listing.doubting(Doubt(f"file:{path}", problem, ways))

    def _rows_of(self, path: str) -> tuple[list[str], list[tuple[int, dict[str, Any]]]]:
        """Returns the columns beside the one of paths, and the rows that name a picture."""
        chosen, labelling = self._tree.settings.columns, self._tree.request.labelling
        wanted = {"path": [chosen.path] if chosen.path else PATH["path"]}
        sheet = open_sheet(self._tree.location_of(path), [wanted["path"], ROLES["label"]])
        try:
            sheet = translated(
                sheet, wanted | {"label": [chosen.label] if chosen.label else ROLES["label"]}, labelling
            )
        except UserError:
            sheet = translated(sheet, wanted, labelling)
        names = [*dict.fromkeys(sheet.names)]
        rows = [dict(zip(names, cells, strict=True)) for _, cells in sheet.rows(names)]
        by_content = (name for name in names if rows and names_a_picture(cell_text(rows[0][name]) or ""))
        if not (column := next(by_content, None) or column_among(names, wanted["path"])):
            return [], []
        names.remove(column)
        found = []
        for row in rows:
            written = cell_text(row.pop(column)) or ""
            at = self._index.find(written, path, [*map(cell_text, row.values())])
            # Without a header, `cat images/1.jpg` is more than a path.
            if at is not None and (
                sheet.has_header or written.count(" ") <= self._index.paths[at].count(" ")
            ):
                found.append((at, row))
        return names, found

    def _with(self, table: SideTable) -> Listing:
        """A table replaces the folders' names if the job names its column, or if they are all one."""
        names, chosen = (
            [*{name: None for _, row in table.rows for name in row}],
            self._tree.settings.columns.label,
        )
        usual = ROLES["label"] if len(self._listing.records["label"].unique()) == 1 else ()
        is_open = self._layout in ("classes", "splits")
        label = column_among(names, [chosen] if chosen else usual) if is_open else None
        return with_side_table(self._listing, table, self._tree, label, self._layout)

    def _take(self, table: SideTable) -> None:
        before, self._listing = self._listing.records, self._with(table)
        if not before["key"].equals(self._listing.records["key"]):
            self._index = PictureIndex(self._tree, self._listing.records)
            self._lists.clear()

    def _start_of(self, path: str) -> bytes:
        with suppress(PermissionError, UserError, zlib.error), self._tree.location_of(path).open() as stream:
            data = stream.read(_MOST_BYTES)
            return zlib.decompressobj(31).decompress(data, _MOST_BYTES) if path.endswith(".gz") else data
        return b""

    def _unreadable(self, pattern: str, sign: str) -> None:
        example = printable(self._index.paths[0]) if self._index.paths else "1.jpg"
        manifest = (
            "give a manifest like this as the source, with or without the last two columns"
            f"\n      path,label,split,group\n      {example},cat,train,rex"
        )
        ways = [("To use it", manifest), ("To pass over it", to_ignore(pattern))]
        problem = f"{sign}. That may hold labels, splits or groups, but ImagePipeline cannot read it."
        self._listing = self._listing.doubting(Doubt(f"file:{pattern}", problem, ways))
