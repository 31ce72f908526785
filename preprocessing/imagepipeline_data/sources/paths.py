"""Finds the files that a manifest's paths mean, even if they are another machine's or lack a suffix."""

import errno
import itertools
import posixpath
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from more_itertools import chunked

from imagepipeline_data.credentials import public_url
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.files import is_clutter, may_be_picture
from imagepipeline_data.sources.hashes import file_record
from imagepipeline_data.sources.listing import Record
from imagepipeline_data.sources.words import split_of_path
from imagepipeline_data.storage import Entry, Location

UNLOCATED = "unlocated"
_REMOTE = ("hdfs://", "s3://")
_REMOTE_THREADS = 16
_URIS = (*_REMOTE, "file://", "~/")
_URL = re.compile(r"https?://", re.IGNORECASE)
_ELSEWHERE = re.compile(r"[A-Za-z]:/|(?!hdfs:|s3:|file:)[a-z][a-z0-9]+://")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")
_UPLOAD = re.compile(r"/data/upload/\d+/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_NO_SUCH_NAME = (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP)
_SEARCHED_FOLDERS, _SEARCHED_DEPTH = 200, 2


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


@dataclass(frozen=True)
class Finder:
    root: Location
    dropped: int = 0
    """How many leading folders of an absolute path belong to the machine that wrote it."""
    _stems: dict[Location, dict[str, list[Entry]]] = field(default_factory=dict, compare=False)
    _listing: threading.Lock = field(default_factory=threading.Lock, compare=False)

    @classmethod
    def for_paths(cls, root: Location, some: Sequence[Record], split: str, setting: str) -> "Finder":
        """Paths start at `root`. Only if none of `some` is there are the folders below it tried."""
        plain, some = cls(root), [each for each in some if each.uri and not is_url(each.uri)]
        if not some or any(map(plain.has, some)):
            return plain
        folders = list(itertools.islice(_folders_from(root), _SEARCHED_FOLDERS))
        depth = some[0].key.count("/") if _ABSOLUTE.match(some[0].key) else 0
        for dropped in range(depth + 1):
            finders = (cls(folder, dropped, plain._stems) for folder in folders)
            fitting = [each for each in finders if 2 * sum(map(each.has, some)) > len(some)]
            named = [each for each in fitting if split_of_path(each.root.uri.partition(root.uri)[2]) == split]
            if len(fitting := named or fitting) > 1:
                first, second = (each.root for each in fitting[:2])
                raise UserError(
                    f'"{some[0].key}" and the paths after it fit both {first} and {second}. '
                    f"Set {setting} to the one that is meant."
                )
            if fitting:
                return fitting[0]
        return plain

    def located(self, record: Record) -> Record:
        """Takes a record with its path in `uri` as it was written, and tidied in `key`."""
        if record.error or record.uri is None:
            return record._replace(uri=None)
        if is_url(record.uri):
            return record._replace(reader="url", uri=public_url(record.uri), member=record.uri)
        written, tidied = record.uri, record.key
        if self.dropped and _ABSOLUTE.match(tidied):
            written = tidied = tidied.split("/", self.dropped)[-1]
        if _ELSEWHERE.match(tidied):
            reason = "it is on another machine: give a path below source.manifest.root, a URI or a URL"
            return record._replace(uri=None, error=reason)
        location, entry = self._find(written, tidied)
        if entry is None and (alike := self._alike(location, is_upload=bool(_UPLOAD.match(record.key)))):
            if len(alike) > 1:
                return record._replace(uri=None, error=f"it fits both {alike[0].name} and {alike[1].name}")
            location, entry = location.parent / alike[0].name, alike[0]
        found = file_record(record.key, record.label, location.uri, entry, record.split)
        return found._replace(group=record.group, weight=record.weight)

    def all_located(self, records: Iterable[Record]) -> Iterator[Record]:
        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            for is_remote, run in itertools.groupby(records, self._is_remote):
                if is_remote:
                    yield from (each for some in chunked(run, 1024) for each in pool.map(self.located, some))
                else:
                    yield from map(self.located, run)

    def deferred(self, record: Record) -> Record:
        """Locates a record, unless that takes a request. Such a one gets what another host needs to do it."""
        if not self._is_remote(record):
            return self.located(record)
        return record._replace(reader=UNLOCATED, member=f"{self.dropped} {self.root.uri}")

    def _is_remote(self, record: Record) -> bool:
        if record.error or record.uri is None or is_url(record.uri) or _ELSEWHERE.match(record.key):
            return False
        if record.uri.startswith(_URIS):
            return record.uri.startswith(_REMOTE)
        return any(scheme in self.root.origin for scheme in _REMOTE)  # An archive's origin has its file's.

    def has(self, record: Record) -> bool:
        error = self.located(record).error
        return error is None or error.startswith("it fits both")

    def _find(self, written: str, tidied: str) -> tuple[Location, Entry | None]:
        """The file as it was written, or else with forward slashes and accents in either Unicode form."""
        for path in dict.fromkeys([written, tidied, unicodedata.normalize("NFD", tidied)]):
            location = self._below(path)
            if entry := _stat(location):
                return location, entry
        return self._below(tidied), None

    def _below(self, path: str) -> Location:
        if path.startswith(_URIS):
            return Location.parse(path)
        return Location(self.root.origin, posixpath.normpath(posixpath.join(self.root.path, path)))

    def _alike(self, location: Location, is_upload: bool) -> list[Entry]:
        """Returns the files that have this name and a suffix, or that Label Studio gave it on upload."""
        with self._listing:
            if (folder := location.parent) not in self._stems:
                self._stems[folder] = _by_stem(folder)
        name = "/" + _as_uploaded(_UPLOAD_PREFIX.sub("", location.name)) if is_upload else location.name
        return self._stems[folder].get(name, [])


class Finders:
    """Locates the records that `Finder.deferred` did not. Keep it for a whole task: it remembers listings."""

    def __init__(self) -> None:
        self._by_place: dict[str, Finder] = {}

    def located(self, records: Iterable[Record]) -> Iterator[Record]:
        for place, some in itertools.groupby(records, lambda each: each.reader == UNLOCATED and each.member):
            if place:
                dropped, _, root = place.partition(" ")
                finder = self._by_place.setdefault(place, Finder(Location.parse(root), int(dropped)))
                yield from finder.all_located(each._replace(reader="file", member=None) for each in some)
            else:
                yield from some


def _by_stem(folder: Location) -> dict[str, list[Entry]]:
    stems = defaultdict(list)
    for entry in _entries(folder):
        if not entry.is_folder and may_be_picture(name := unicodedata.normalize("NFC", entry.name)):
            stems[name.rpartition(".")[0]].append(entry)
            stems["/" + _as_uploaded(name)].append(entry)
    return stems


def _as_uploaded(name: str) -> str:
    """What Django's `get_valid_filename` leaves of a name."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _stat(location: Location) -> Entry | None:
    try:
        return None if location.origin.startswith("hdfs:") and ":" in location.path else location.stat()
    except UnicodeEncodeError as error:
        raise UserError(
            f'"{location}" cannot be opened while file names are {error.encoding}. Set LANG=C.UTF-8.'
        ) from None
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_SUCH_NAME:
            raise
        return None


def _entries(folder: Location) -> list[Entry]:
    try:
        return folder.entries() if (entry := _stat(folder)) and entry.is_folder else []
    except PermissionError:
        return []


def _folders_from(root: Location) -> Iterator[Location]:
    """Yields the folder and then those below it, level by level."""
    level = [root]
    for _ in range(_SEARCHED_DEPTH):
        yield from level
        level = [inner for folder in level for inner in _folders_in(folder)]
    yield from level


def _folders_in(folder: Location) -> list[Location]:
    """Archives stand in for folders only where there are none, since they are often copies."""
    places = {folder / entry.name: entry for entry in _entries(folder) if not is_clutter(entry.name)}
    folders = [place for place, entry in places.items() if entry.is_folder]
    return folders or [place.inside() for place in places if place.is_archive]
