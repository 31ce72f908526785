"""What the source keeps in the store besides the pictures. All of it is written under a lease."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.listing import Request
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.latest import Latest
from imagepipeline_data.storage.layout import COMMONS_CHOICES, Kind


@dataclass
class SavedChoices:
    """The choices that a model's source makes once."""

    pages: dict[str, int] = field(default_factory=dict)
    """The page id of each category that the job names, which outlasts a rename."""
    classes: dict[str, int] = field(default_factory=dict)
    """The page id of each class that was found below a parent."""
    draws: dict[str, list[int]] = field(default_factory=dict)
    """The files of each random class, in the order drawn."""


def cache_key(api: str, request: Request) -> str:
    """Page ids belong to one wiki, and scoring must not disturb what training remembers."""
    return key_of(api, request.name, request.labelled)


@contextmanager
def saved_choices(api: str, request: Request, *, keep: bool) -> Iterator[SavedChoices]:
    stored = Latest(request.store, COMMONS_CHOICES, cache_key(api, request))
    saved = SavedChoices(**stored.read())
    before = asdict(saved)
    yield saved
    if keep and asdict(saved) != before:
        stored.write(asdict(saved))


def remove_older_than(store: Store, kind: Kind, seconds: float) -> None:
    for thing, entry in kind.find(store):
        files = (file for _, file in thing.walk()) if entry.is_folder else ()  # On S3 a folder has no time.
        if max(each.modified_ns for each in (entry, *files)) / 1e9 < time.time() - seconds:
            thing.remove()
