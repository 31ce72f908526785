"""A source folder as the layouts see it: without clutter, and with a count of what is passed over."""

from __future__ import annotations

import functools
import itertools
import json
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.descent import Descent
from imagepipeline_data.sources.doubts import Doubt, Way
from imagepipeline_data.sources.files import is_clutter, may_be_picture
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Record, Request
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.sources.words import holds_annotations, names_a_picture
from imagepipeline_data.storage import Entry, Location
from imagepipeline_data.storage.location import without_archive_suffix


class NoLayout(UserError):
    """Nothing in a folder gives labels."""


class Contents(NamedTuple):
    """The names in one folder."""

    folders: list[str]
    pictures: list[str]
    """Only the files that have a picture's usual suffix."""
    others: list[str]


class Tree:
    def __init__(
        self, root: Location, settings: FolderSettings, request: Request, *, opens_archives: bool = False
    ) -> None:
        """With `opens_archives`, each archive in the tree is a folder."""
        self.root, self.settings, self.request = root, settings, request
        self._opens_archives = opens_archives
        self.others: Counter[str] = Counter()
        """The files that are not pictures, by suffix."""
        self.used: set[str] = set()
        """The paths of the files that a layout has read."""
        self.columns: set[str] = set()
        """Those of the tables that were found beside the pictures."""
        self.hints: list[str] = []
        """Why a layout nearly fitted, in case none does."""
        self.archives: dict[str, Location] = {"": root} if root.is_in_archive else {}
        """The top of each that has been met, by its prefix."""
        self.entries = functools.lru_cache(maxsize=16)(self._entries)
        self._contents: dict[str, Contents] = {}
        self._descent = Descent(root, "source.folder")

    def location_of(self, path: str) -> Location:
        ends = (at + 1 for at, character in enumerate(f"{path}/") if character == "/")
        prefixes = (f"{path}/"[:end] for end in ends) if self._opens_archives else ()
        top = next((prefix for prefix in prefixes if prefix in self.archives), "")
        folder = self.archives.get(top, self.root)
        return folder / rest if (rest := path[len(top) :]) else folder

    def folder_at(self, prefix: str) -> Folder:
        """Returns a folder or an archive that another walk has found."""
        if self._opens_archives and prefix not in self.archives:
            self.entries(prefix[: prefix.rfind("/", 0, -1) + 1])
        return Folder(self, prefix)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Contents]]:
        """Yields each folder's prefix and contents. One that a layout has listed is not listed again."""
        if prefix not in self._contents:
            self.entries(prefix)
        yield prefix, self._contents[prefix]
        for name in self._contents[prefix].folders:
            yield from self.walk(f"{prefix}{name}/")

    def notes(self) -> list[str]:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.others.most_common(5))
        return [f"Files that are not pictures were passed over: {kinds}."] if kinds else []

    def forget(self) -> None:
        """Frees the names that were read so far. A folder that is asked for again is listed again."""
        self._contents.clear()
        self.entries.cache_clear()

    def _entries(self, prefix: str) -> list[Entry]:
        folder, store = Folder(self, prefix).location, self.request.store.root
        try:
            entries = folder.entries()
        except PermissionError:
            raise UserError(f"source.folder: there is no permission to read {folder}.") from None
        entries = [
            entry
            for entry in entries
            if not (is_clutter(entry.name) or self.ignores(prefix, entry.name))
            and not (entry.is_folder and folder / entry.name == store)
            and (not entry.is_folder or self._descent.may_enter(prefix + entry.name))
        ]
        self._contents[prefix] = contents = Contents([], [], [])
        for at, entry in enumerate(entries):
            if (
                self._opens_archives
                and not (entry.is_folder or entry.is_special)
                and (folder / entry.name).is_archive
            ):
                self.archives[f"{prefix}{entry.name}/"] = (folder / entry.name).inside(self.settings.encoding)
                entries[at] = entry = replace(entry, is_folder=True)
            if entry.is_folder:
                contents.folders.append(entry.name)
            elif not entry.is_special:
                (contents.pictures if names_a_picture(entry.name) else contents.others).append(entry.name)
        return entries

    def ignores(self, prefix: str, name: str) -> bool:
        patterns = self.settings.ignore
        return any(
            text == each or fnmatchcase(text, each) for each in patterns for text in (name, prefix + name)
        )


@dataclass(frozen=True)
class Folder:
    tree: Tree
    prefix: str = ""
    """Its path below the source, with a slash at the end. Keys start with it."""

    @property
    def location(self) -> Location:
        return self.tree.location_of(self.prefix[:-1])

    @property
    def name(self) -> str:
        name = printable(posixpath.basename(self.prefix[:-1]))
        return without_archive_suffix(name) if self.is_archive else name

    @property
    def is_archive(self) -> bool:
        return bool(self.prefix) and self.prefix in self.tree.archives

    @property
    def title(self) -> str:
        """Stays the same when the source is moved, so that an unchanged run keeps its report."""
        return printable(self.prefix) or "the folder"

    def __str__(self) -> str:
        return printable(str(self.location))

    def folders(self) -> list[Folder]:
        names = (entry.name for entry in self.tree.entries(self.prefix) if entry.is_folder)
        return [Folder(self.tree, f"{self.prefix}{name}/") for name in names]

    def files(self) -> list[str]:
        entries = self.tree.entries(self.prefix)
        return [entry.name for entry in entries if not (entry.is_folder or entry.is_special)]

    def loose_pictures(self) -> int:
        return sum(map(may_be_picture, self.files()))

    def has_pictures(self) -> bool:
        return any(map(may_be_picture, self.files())) or any(each.has_pictures() for each in self.folders())

    def holds_only_annotations(self) -> bool:
        return holds_annotations(self.name) and not self.has_pictures()

    def wrapped(self) -> Folder | None:
        """The one folder that holds the pictures, if it is no class and any others hold only other files."""
        folders = full = self.folders()
        if len(folders) > 1:
            full = list(itertools.islice(filter(Folder.has_pictures, folders), 2))
        if len(full) != 1 or not all(each.files() or each.folders() for each in folders):
            return None
        [inner] = full
        is_a_class = not inner.folders() and inner.loose_pictures() == len(inner.files())
        return None if is_a_class else inner

    def pictures(
        self,
        label: str | None = None,
        split: str | None = None,
        *,
        below: Callable[[Folder], Iterable[Record]] | None = None,
    ) -> Iterator[Record]:
        """Yields those at any depth. `below` says what to yield for a folder in this one instead."""
        uri, entries = self.location.uri.rstrip("/") + "/", self.tree.entries(self.prefix)
        for entry in entries:
            key = self.prefix + entry.name
            if entry.is_folder:
                inner = Folder(self.tree, f"{key}/")
                yield from below(inner) if below else inner.pictures(label, split)
            elif not may_be_picture(entry.name):
                self.tree.others.update([suffix] if (suffix := posixpath.splitext(key)[1].lower()) else [])
            elif not key.isascii() and printable(key) != key:
                yield Record(
                    printable(key), label, error="its name, or the locale, is not UTF-8", split=split
                )
            else:
                yield file_record(key, label, uri + entry.name, entry, split)
        if self.location.is_local:
            for name in sorted(set(os.listdir(uri)) - {entry.name for entry in entries}):  # noqa: PTH208
                if not is_clutter(name) and not os.path.exists(uri + name):  # noqa: PTH110
                    yield Record(
                        printable(self.prefix + name), label, error="the link is broken", split=split
                    )


def to_ignore(*patterns: str) -> str:
    return f"source.folder.ignore: {json.dumps([*map(printable, patterns)], ensure_ascii=False)}"


def two_readings(doubt: str, *ways: Way) -> UserError:
    """Returns the error for a folder of which no reading is the likelier."""
    return UserError(f"source.folder: {Doubt('', doubt, ways)}")


def printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
