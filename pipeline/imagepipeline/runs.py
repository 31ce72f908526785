"""A run: a job, a date and a list of pictures frozen by ingest, and what each later stage made of them."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json, encode_json, read_json, read_table, write_table
from imagepipeline_data.storage.leases import is_held
from imagepipeline_data.storage.store import SUMMARY

if TYPE_CHECKING:
    import pyarrow as pa

    from imagepipeline_data.sources.listing import Listing


@dataclass(frozen=True)
class Work:
    """The pictures that one call had to handle, because no cache held them."""

    downloaded: int = 0
    decoded: int = 0
    embedded: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(
            *(
                mine + theirs
                for mine, theirs in zip(asdict(self).values(), asdict(other).values(), strict=True)
            )
        )


@dataclass(frozen=True)
class Outcome:
    """What a stage returns."""

    output: Location
    summary: Mapping[str, Any] = field(default_factory=dict)
    """The stage's part of the run's result. Keep it small: it travels in XCom."""
    work: Work = Work()


@dataclass(frozen=True)
class Run:
    store: Store
    folder: Location
    """`runs/NAME/ID` in the store."""
    job: Job
    as_of: datetime
    """How recent the run's data is."""
    notes: tuple[str, ...]
    details: Json
    """What the source wants a version to keep."""

    @classmethod
    def freeze(cls, store: Store, job: Job, as_of: datetime, listing: Listing) -> Run:
        folder = store / f"runs/{job.name}/{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"

        def write(draft: Location) -> Json:
            write_table(draft / "pictures.parquet", listing.records)
            settings = job.model_dump(mode="json")
            return {
                "job": settings,
                "as_of": as_of.isoformat(),
                "notes": listing.notes,
                "details": listing.details,
            }

        store.build(folder, write)
        return cls.open(folder.uri)

    @classmethod
    def open(cls, uri: str) -> Run:
        folder = Location.parse(uri)
        if folder.parent.parent.name != "runs" or not (folder / SUMMARY).exists():
            raise UserError(
                f"{folder} is not a run, or gc has removed it. Run ingest, and pass on the run it prints."
            )
        frozen = read_json(folder / SUMMARY)
        store, job = Store(folder.parent.parent.parent), Job.model_validate(frozen["job"])
        as_of = datetime.fromisoformat(frozen["as_of"])
        return cls(store, folder, job, as_of, tuple(frozen["notes"]), frozen["details"])

    def pictures(self, columns: Sequence[str] | None = None) -> pa.Table:
        """The source's records, followed by those of the extra test sets."""
        return read_table(self.folder / "pictures.parquet", columns)

    def pin(self, location: Location) -> Location:
        """Keeps `gc` off an output or a cache while this run is live. Pin first, then look if it exists."""
        path = self.store.relative(location)
        pin = self.folder / f"pins/{key_of(path)}.json"
        if not pin.exists():
            self.store.write_once(pin, encode_json({"path": path}))
            while is_held(self.store, "gc"):  # It may have read the pins before this one was there.
                time.sleep(0.5)
        return location

    def record(self, stage: str, outcome: Outcome) -> None:
        done = {"output": self.store.relative(outcome.output), "summary": dict(outcome.summary)}
        self.store.write_once(self.folder / f"{stage}.json", encode_json(done))

    def outcome(self, stage: str) -> Outcome | None:
        """What the stage made, if it has ended in this run."""
        file = self.folder / f"{stage}.json"
        if not file.exists():
            return None
        done = read_json(file)
        return Outcome(self.store / done["output"], done["summary"])

    def output(self, stage: str) -> Location:
        if outcome := self.outcome(stage):
            return outcome.output
        raise UserError(f"The {stage} stage has not ended for {self.folder}. Run it first.")
