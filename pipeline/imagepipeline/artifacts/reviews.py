"""What people have decided about a model's pictures in `review`: a journal, with an entry for each action."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from imagepipeline.artifacts import layout
from imagepipeline.names import name_from
from imagepipeline.spec import Job, load_job, parse_job
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.listing import Record
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged, read_stored
from imagepipeline_data.storage.documents import IF_ANY, Document, Json
from imagepipeline_data.storage.journal import MirroredJournal


def id_of(sha1: str, label: str | None) -> str:
    """Returns what a decision is about: a picture's content under the label that it had."""
    return key_of(sha1, label)


class LabelDecision(Document):
    key: str
    sha1: str
    was: str | None
    """The label that it was shown with. A picture of a round may have none."""
    label: str | None
    """None drops the picture."""
    is_test: bool = False
    """Whether it was shown as a mistake on the test split."""
    copy_sha1: str | None = None
    """Of the store's copy, which a picture of a round gets. `pick` may have written it in another format."""
    task: str
    rename: dict[str, str] = Field(default_factory=dict)
    """The `source.rename` that gave the classes these names."""

    @property
    def id(self) -> str:
        return id_of(self.sha1, self.was)


class NamedStart(Document):
    """What `pick --classes` was told about a model that has no source. It stands for a job file."""

    classes: tuple[str, ...]
    settings: Json
    """Of the job, as far as they say what the model is. None of these sections has a secret."""
    pool: tuple[str, ...]
    """The arguments that gave `pick` its pool, to offer in the next command."""

    def job(self, name: str, overrides: Sequence[str] = ()) -> Job:
        return parse_job({"name": name, "source": {"reviewed": self.classes}, **self.settings}, overrides)


class ReviewEntry(Document):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    by: str | None = None
    made: tuple[LabelDecision, ...] = ()
    undone: tuple[str, ...] = ()
    start: Annotated[NamedStart | None, IF_ANY] = None


class Review:
    """One model's decisions, as they stood at the last `refresh`. Reading again costs only what is new."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.journal = MirroredJournal(store, layout.REVIEWS.at(store, name))
        self.decisions: dict[str, LabelDecision] = {}
        """By id, the oldest first."""
        self.start: NamedStart | None = None
        self.length = 0

    def refresh(self) -> Review:
        files = self.journal.entries()
        if len(files) < self.length:  # The folder was moved away, or restored from a backup.
            self.decisions, self.start, self.length = {}, None, 0
        with ThreadPoolExecutor(8) as pool:
            for entry in pool.map(ReviewEntry.read, files[self.length :]):
                gone = (*entry.undone, *(each.id for each in entry.made))
                for each in gone:
                    self.decisions.pop(each, None)
                self.decisions |= {each.id: each for each in entry.made}
                self.start = entry.start or self.start
                self.length += 1
        return self

    def append(
        self, made: Iterable[LabelDecision] = (), undone: Iterable[str] = (), by: str | None = None
    ) -> bool:
        """Adds an entry. Returns False if the journal has grown meanwhile: refresh, and decide again."""
        entry = ReviewEntry(by=by, made=tuple(made), undone=tuple(undone))
        return self.journal.append(entry.encode(), after=self.length)

    def start_from(self, start: NamedStart) -> None:
        while self.refresh().start != start:
            self.journal.append(ReviewEntry(start=start).encode(), after=self.length)

    def store_copy(self, sha1: str, picture: bytes) -> str:
        """Keeps a round's picture, so that its label outlives the pool. Returns the copy's own `sha1`."""
        self.store.replace(self.copy_of(sha1), picture)
        return sha1_of(picture)

    def copy_of(self, sha1: str) -> Location:
        return layout.REVIEWED_PICTURES.at(self.store, self.name, sha1)

    def record_of(self, decision: LabelDecision) -> Record | None:
        """Returns the copy as a source would list it. Its stamp is no file's, so each reading checks it."""
        if not decision.copy_sha1:
            return None
        key = f"{decision.key} ({decision.sha1[:8]})"  # It is used only if the source has the plain one.
        return Record(key, sha1=decision.copy_sha1, uri=self.copy_of(decision.sha1).uri, member="")


def find_job(reference: str, overrides: Sequence[str], store: Store) -> Job:
    """Does what `load_job` does, and also takes the name of a model that `pick --classes` started.

    A file or folder of that name comes first, unless it is the model's pool.
    """
    name = name_from(reference)
    if name == unicodedata.normalize("NFC", reference) and (start := Review(store, name).refresh().start):
        place = Location.parse(reference)
        if not place.exists() or place.uri == start.pool[0]:
            return start.job(name, overrides)
    return load_job(reference, overrides)


def check_copy(decision: LabelDecision, file: Location) -> None:
    if sha1_of(read_stored(file)) != decision.copy_sha1:
        raise Damaged.of(file)
