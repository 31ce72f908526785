"""Finds the files that a source's settings name, and remembers what was found inside them."""

import fnmatch
import posixpath
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.progress import progress
from imagepipeline_data.sources.descent import Descent
from imagepipeline_data.sources.hashes import stamp_of
from imagepipeline_data.sources.listing import SCHEMA, with_column, with_public_urls
from imagepipeline_data.sources.settings import SPLIT_KEYS, FilesSettings
from imagepipeline_data.storage import Entry, Location, Store
from imagepipeline_data.storage.documents import encode_table, read_table
from imagepipeline_data.storage.layout import FORMAT_1_SCANS, SCANS

_THREADS = 4
_CLUTTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
    | {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "_success"}
)
# Any other file is given to the decoder, which goes by its bytes.
_OTHER_SUFFIXES = frozenset(
    "txt md rst rtf doc docx pdf htm html csv tsv xls xlsx json jsonl parquet xml yaml yml toml ini log db "  # noqa: SIM905
    "py ipynb sh lnk url zip gz tar tgz 7z md5 sha1 sha256 crc xmp aae pp3 dop copyright license mp4 mov "
    "avi mkv webm mp3 wav ogg mat cls lst ndjson ods xlsm xlsb".split()
)
_LICENCES_AND_READMES = (
    "license",
    "licence",
    "copying",
    "copyright",
    "readme",
    "notice",
    "authors",
    "credits",
)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is what operating systems and tools leave lying about."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_notice(name: str) -> bool:
    """Whether a file is a licence, a README or the like."""
    return name.lower().partition(".")[0] in _LICENCES_AND_READMES


def may_be_picture(name: str) -> bool:
    _, dot, suffix = name.lower().rpartition(".")
    return suffix not in _OTHER_SUFFIXES if dot else not suffix.startswith(_LICENCES_AND_READMES)


@dataclass(frozen=True)
class SourceFile:
    location: Location
    name: str
    """Its path below the folder that holds all the source's files."""
    stamp: str
    split: str | None
    rows: range | None = None
    """The part of a Parquet or HDF5 file that is meant. None is all of it."""

    @property
    def size(self) -> int:
        return int(self.stamp.partition(":")[0])


def find_files(settings: FilesSettings, setting: str) -> list[SourceFile]:
    files = [
        SourceFile(location, location.name, stamp_of(entry), None if key == "path" else key)
        for key in ("path", *SPLIT_KEYS)
        for path in getattr(settings, key)
        for location, entry in files_at(path, setting if key == "path" else f"{setting}.{key}")
    ]
    top = posixpath.commonpath([file.location.parent.path for file in files])
    return [replace(file, name=posixpath.relpath(file.location.path, top)) for file in files]


def files_at(path: str, setting: str) -> list[tuple[Location, Entry]]:
    """A file, or the files below a folder, or those that a pattern matches."""
    location = Location.parse(path)
    if files := [file for match in _matches(location) for file in _data_files(*match, setting)]:
        return files
    problem = (
        "holds no files" if location.exists() else "matches nothing" if "*" in path else "does not exist"
    )
    raise UserError(f"{setting}: {location} {problem}. Check the path.")


def _matches(pattern: Location) -> Iterator[tuple[Location, Entry]]:
    """A name that exists is never taken for a pattern, whatever characters it has."""
    if entry := pattern.stat():
        yield pattern, entry
    elif any(character in pattern.path for character in "*?["):
        for folder, parent in _matches(pattern.parent):
            entries = folder.entries() if parent.is_folder else []
            exact = [entry for entry in entries if entry.name == pattern.name]
            for entry in exact or filter(_is_data, entries):
                if exact or fnmatch.fnmatchcase(entry.name, pattern.name):
                    yield folder / entry.name, entry


def _data_files(top: Location, entry: Entry, setting: str) -> Iterator[tuple[Location, Entry]]:
    descent = Descent(top, setting)

    def walk(location: Location, entry: Entry, prefix: str) -> Iterator[tuple[Location, Entry]]:
        if entry.is_folder:
            for child in filter(_is_data, location.entries()):
                if not child.is_folder or descent.may_enter(prefix + child.name):
                    yield from walk(location / child.name, child, f"{prefix}{child.name}/")
        elif not entry.is_special:
            yield location, entry

    return walk(top, entry, "")


def _is_data(entry: Entry) -> bool:
    """Hadoop's writers start the names of their markers and unfinished output with an underscore."""
    is_text = not entry.is_folder and is_notice(entry.name)
    return not (is_clutter(entry.name) or entry.name.startswith("_") or is_text)


@contextmanager
def readable(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise UserError(f"There is no permission to read {file.location}.") from None


def scan_files(files: Sequence[SourceFile], scan: Callable[[SourceFile], pa.Table]) -> pa.Table:
    """The records of all the files, in order, of which several are read at a time."""
    with ThreadPoolExecutor(_THREADS) as pool, progress("Listing", len(files), "files") as advance:

        def scan_one(file: SourceFile) -> pa.Table:
            with readable(file):
                records = scan(file)
            advance(1)
            splits = pa.repeat(file.split, len(records)) if file.split else records["split"]
            return with_column(records, "split", splits)

        return pa.concat_tables(pool.map(scan_one, files))


def cached_scan(store: Store, file: SourceFile, key: object, scan: Callable[[], pa.Table]) -> pa.Table:
    """Returns what `scan` says of this file, from the store while the file and `key` are unchanged."""
    part = (file.rows.start, file.rows.stop) if file.rows else ()
    keys = key_of(file.location.uri), key_of(file.name, file.stamp, key, *part)
    for kind in (SCANS, FORMAT_1_SCANS):
        if (answer := store.read_or_set_aside(kind.at(store, *keys), read_table)) is not None:
            records = with_public_urls(answer := answer.cast(SCHEMA))
            if records != answer:  # Older releases stored credentials.
                store.replace(kind.at(store, *keys), encode_table(records))
            return records
    records = scan()
    store.write_once(SCANS.at(store, *keys), encode_table(records))
    return records
