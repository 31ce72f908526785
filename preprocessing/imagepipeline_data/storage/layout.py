"""Where each kind of thing lies in a store. These are the kinds that this package writes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from imagepipeline_data.storage.filesystem import Entry
from imagepipeline_data.storage.location import Location

_KEY, _UUID = "[0-9a-f]{24}", "[0-9a-f]{32}"
_PATTERNS = {
    "{name}": "[^/]+",
    "{site}": "(?:commons|web)",
    "{key}": _KEY,
    "{uuid}": _UUID,
    "{keys}": f"{_KEY}(?:-against-{_KEY})?",
    "{run}": r"\d{8}T\d{6}-[0-9a-f]{8}",
    "{run}.json": r"\d{8}T\d{6}-[0-9a-f]{8}\.json",
    "{key}.json": rf"{_KEY}\.json",
    "{stage}.json": r"(?:ingest|preprocess|export|train|fold-\d+|evaluate|promote|score|compare)\.json",
    "{name_and_key}": f"[^/]+-{_KEY}",
    "{dated}": rf"\d+-{_UUID}",
    "{segment}": rf"{_UUID}(?:\.v2)?\.(?:pack|catalogue)",
    "{key}.parquet": rf"{_KEY}\.parquet",
    "{uuid}.parquet": rf"{_UUID}\.parquet",
}


class Rooted(Protocol):
    """A store, which itself needs some of these kinds."""

    @property
    def root(self) -> Location: ...

    def relative(self, location: Location) -> str: ...


@dataclass(frozen=True)
class Kind:
    """A kind of stored file or folder. Whatever does not match a kind's path in full is not ours."""

    path: str
    recovery_advice: str | None = None
    """What the user can do when one is damaged. A kind that is simply made again needs none."""

    @property
    def is_rebuildable(self) -> bool:
        return self.recovery_advice is None

    @property
    def top(self) -> str:
        return self.path.partition("/")[0]

    @property
    def pattern(self) -> str:
        return "/".join(map(_pattern_of, self.path.split("/")))

    def at(self, store: Rooted, *values: str) -> Location:
        """Fills in the path from the left. With too few values, this is the folder that holds the rest."""
        location, left = store.root, list(values)
        for part in self.path.split("/"):
            if "{" in part and not left:
                break
            location /= left.pop(0) + part.partition("}")[2] if "{" in part else part
        return location

    def find(self, store: Rooted, *values: str) -> Iterator[tuple[Location, Entry]]:
        """Each thing of this kind, or each below the folder that `at` gives for these values."""
        start = self.at(store, *values)
        yield from _matches(start, self.path.split("/")[store.relative(start).count("/") + 1 :])

    def holding(self, store: Rooted, file: Location) -> Location | None:
        """The thing of this kind that is `file`, or has it inside."""
        found = file.is_within(store.root) and re.match(f"{self.pattern}(?=/|$)", store.relative(file))
        return store.root / found[0] if found else None


def _pattern_of(part: str) -> str:
    return _PATTERNS[part] if "{" in part else re.escape(part)


def _matches(folder: Location, parts: list[str]) -> Iterator[tuple[Location, Entry]]:
    if not parts:
        if entry := folder.stat():
            yield folder, entry
        return
    for entry in folder.entries() if folder.may_be_folder() else ():
        if re.fullmatch(_pattern_of(parts[0]), entry.name):
            below = folder / entry.name
            yield from _matches(below, parts[1:]) if parts[1:] else [(below, entry)]


RESTORE = "Run `imagepipeline verify --repair`, which restores it from its copy if it can, or use a backup."

ATTEMPTS = Kind("attempts/{uuid}")
DAMAGED = Kind("damaged/{dated}")
TRASH = Kind("trash/{uuid}")
BUNDLES = Kind("cache/bundles/{key}")
LEASES = Kind("leases/{name}")
LEDGERS = Kind(
    "ledgers/{name}",
    f"The ledger keeps each picture in its split. {RESTORE} As a last resort, move the model's ledger folder "
    "away and train once with promote.override.",
)
RECEIPTS = Kind("cache/receipts/{key}.parquet")
HASHES = Kind("cache/hashes/{key}/{uuid}.parquet")
SCANS = Kind("cache/scans/{key}/{key}.parquet")
FORMAT_1_SCANS = Kind("cache/hashes/{key}/{key}.parquet")
SURVEYS = Kind("cache/surveys/{uuid}.parquet")
UPGRADED = Kind("cache/upgraded.json")
DOWNLOADS = Kind("cache/downloads/{site}/{segment}")
SITES = ("commons", "web")
PICTURES = Kind("cache/pictures/{key}/{segment}")
COMMONS_CHOICES = Kind(
    "sources/commons/models/{key}",
    "It holds the categories and random files that a Commons job chose. Restore it from a backup, or run "
    "`imagepipeline verify --repair` to have them chosen anew.",
)
COMMONS_LISTINGS = Kind("sources/commons/listings/{name}")
COMMONS_PAUSES = Kind("sources/commons/pauses/{name}")
