"""A folder for each class, at the top or inside ready-made train, validation and test folders."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.files import is_clutter, is_licence_or_readme
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.sources.words import SPLIT_WORDS, label_from
from imagepipeline_data.storage import Entry, Location

# Any other file is given to the decoder, which goes by its bytes.
_OTHER_SUFFIXES = frozenset(
    ".txt .md .rst .rtf .doc .docx .pdf .htm .html .csv .tsv .xls .xlsx .json .jsonl .parquet .xml .yaml "  # noqa: SIM905
    ".yml .toml .ini .log .db .py .ipynb .sh .lnk .url .zip .gz .tar .tgz .7z .md5 .sha1 .sha256 .crc "
    ".xmp .aae .pp3 .dop .copyright .license .mp4 .mov .avi .mkv .webm .mp3 .wav .ogg".split()
)


def list_folder(settings: FolderSettings, request: Request) -> Listing:
    root = Location.parse(settings.path)
    entry = root.stat()
    if entry is None or not entry.is_folder:
        problem = "does not exist" if entry is None else "is a file"
        raise UserError(f"source.folder: {root} {problem}. Give a folder that has a folder for each class.")
    walk = _Walk(root, request.store.root)
    records = table_of(walk.labelled() if request.labelled else walk.unlabelled())
    return Listing(records, walk.notes())


class _Walk:
    """One pass over a source folder, which keeps count of what it passes over."""

    def __init__(self, root: Location, store: Location) -> None:
        self._root, self._store = root, store
        self._others: Counter[str] = Counter()
        self._notes: list[str] = []

    def notes(self) -> tuple[str, ...]:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self._others.most_common(5))
        others = [f"Files that are not pictures were passed over: {kinds}."] if kinds else []
        return (*self._notes, *others)

    def unlabelled(self) -> Iterator[Record]:
        return self._pictures("", None, None)

    def labelled(self) -> Iterator[Record]:
        splits = self._split_folders()
        if not splits and not self._folders(""):
            raise UserError(
                f"source.folder: {self._root} has no class folders. Put each class's pictures in a folder "
                "named after it, or list the pictures and their labels in a manifest."
            )
        if splits and (strays := [name for name in self._folders("") if name not in splits]):
            self._notes.append(f"Folders beside the split folders were left out: {', '.join(strays)}.")
        for name, split in splits.items():
            yield from self._classes(f"{name}/", split)
        if not splits:
            yield from self._classes("", None)

    def _split_folders(self) -> dict[str, str]:
        """A class may well be called "train", so split folders are told by the class folders in them."""
        names = self._folders("")
        splits = {name: SPLIT_WORDS[name.lower()] for name in names if name.lower() in SPLIT_WORDS}
        inside = {name: set(self._folders(f"{name}/")) for name in splits}
        train = next((name for name, split in splits.items() if split == "train"), None)
        if train is None or not inside[train]:
            return {}
        repeated = any(inside[train] & inside[name] for name in splits if name != train)
        return splits if repeated or len(splits) == len(names) else {}

    def _classes(self, prefix: str, split: str | None) -> Iterator[Record]:
        entries = self._entries(prefix)
        if loose := sum(not entry.is_folder and self._may_be_picture(entry.name) for entry in entries):
            self._notes.append(
                f"{loose} files in {self._root / prefix} have no class folder and were left out."
            )
        for name in (entry.name for entry in entries if entry.is_folder):
            pictures = self._pictures(f"{prefix}{name}/", label_from(_printable(name)), split)
            if first := next(pictures, None):
                yield first
                yield from pictures
            elif split in (None, "train"):
                raise UserError(
                    f'source.folder: the class "{_printable(name)}" is empty. '
                    f"Add pictures to {_printable(str(self._root / prefix / name))}, or remove that folder."
                )

    def _pictures(self, prefix: str, label: str | None, split: str | None) -> Iterator[Record]:
        if self._leads_back(prefix):
            return
        folder, entries = (self._root / prefix).uri, self._entries(prefix)
        for entry in entries:
            key = prefix + entry.name
            if entry.is_folder:
                yield from self._pictures(f"{key}/", label, split)
            elif not self._may_be_picture(entry.name):
                continue
            elif not key.isascii() and _printable(key) != key:
                yield Record(
                    _printable(key), label, error="its name, or the locale, is not UTF-8", split=split
                )
            else:
                yield file_record(key, label, folder + entry.name, entry, split)
        if self._root.is_local:
            for name in sorted(set(os.listdir(folder)) - {entry.name for entry in entries}):  # noqa: PTH208
                if not is_clutter(name) and not os.path.exists(folder + name):  # noqa: PTH110
                    yield Record(_printable(prefix + name), label, error="the link is broken", split=split)

    def _leads_back(self, prefix: str) -> bool:
        """Whether this folder is a link to one that holds it, which would never end."""
        if not (prefix and self._root.is_local):
            return False
        parts = prefix.split("/")[:-1]
        *above, here = (
            os.path.realpath(posixpath.join(self._root.path, *parts[:depth])) + "/"
            for depth in range(len(parts) + 1)
        )
        return any(folder.startswith(here) for folder in above)

    def _folders(self, prefix: str) -> list[str]:
        return [entry.name for entry in self._entries(prefix) if entry.is_folder]

    def _entries(self, prefix: str) -> list[Entry]:
        folder = self._root / prefix
        try:
            entries = folder.entries()
        except PermissionError:
            raise UserError(f"source.folder: there is no permission to read {folder}.") from None
        return [
            entry
            for entry in entries
            if not is_clutter(entry.name) and not (entry.is_folder and folder / entry.name == self._store)
        ]

    def _may_be_picture(self, name: str) -> bool:
        _, dot, suffix = name.lower().rpartition(".")
        if not dot:
            return not is_licence_or_readme(name)
        if dot + suffix in _OTHER_SUFFIXES:
            self._others[dot + suffix] += 1
            return False
        return True


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
