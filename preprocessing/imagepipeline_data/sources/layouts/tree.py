"""A source folder as the layouts see it: without clutter, and with a count of what is passed over."""

from __future__ import annotations

import functools
import itertools
import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.descent import Descent
from imagepipeline_data.sources.files import is_clutter, may_be_picture
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Record, Request
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.storage import Entry, Location


class Tree:
    def __init__(self, root: Location, settings: FolderSettings, request: Request) -> None:
        self.root, self.settings, self.request = root, settings, request
        self.others: Counter[str] = Counter()
        """The files that are not pictures, by suffix."""
        self.warnings: list[str] = []
        self.hints: list[str] = []
        """Why a layout nearly fitted, in case none does."""
        self.entries = functools.lru_cache(maxsize=16)(self._entries)
        self._descent = Descent(root, "source.folder")

    def _entries(self, prefix: str) -> list[Entry]:
        folder, store = Folder(self, prefix).location, self.request.store.root
        try:
            entries = folder.entries()
        except PermissionError:
            raise UserError(f"source.folder: there is no permission to read {folder}.") from None
        return [
            entry
            for entry in entries
            if not (is_clutter(entry.name) or self.ignores(prefix, entry.name))
            and not (entry.is_folder and folder / entry.name == store)
            and (not entry.is_folder or self._descent.may_enter(prefix + entry.name))
        ]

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
        return self.tree.root / self.prefix[:-1] if self.prefix else self.tree.root

    @property
    def name(self) -> str:
        return printable(posixpath.basename(self.prefix[:-1]))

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

    def pictures(self, label: str | None = None, split: str | None = None) -> Iterator[Record]:
        """Yields those at any depth."""
        uri, entries = self.location.uri.rstrip("/") + "/", self.tree.entries(self.prefix)
        for entry in entries:
            key = self.prefix + entry.name
            if entry.is_folder:
                yield from Folder(self.tree, f"{key}/").pictures(label, split)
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


def two_readings(doubt: str, *ways: tuple[str, str]) -> UserError:
    """Each way is what the user may mean, and the setting for that."""
    return UserError(
        f"source.folder: {doubt}" + "".join(f"\n  {meant}: {setting}" for meant, setting in ways)
    )


def printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
