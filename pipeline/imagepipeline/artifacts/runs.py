"""A run: a job, a date and a list of pictures frozen by ingest, and what each later stage made of them."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import Field

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.jobs import Secrets, given_settings, redact, thaw
from imagepipeline.artifacts.pins import Pin, write_pin
from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Missing
from imagepipeline_data.storage.documents import (
    Document,
    Json,
    encode_table,
    read_json,
    read_table,
    write_json,
    write_table,
)
from imagepipeline_data.storage.layout import Kind
from imagepipeline_data.storage.outputs import SUMMARY, Output

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from imagepipeline_data.sources.listing import Listing

PICTURES = "pictures.parquet"
CORRECTED = "corrected.parquet"
CONFIRMED = "confirmed.json"
REVIEWED = "reviewed.parquet"
SECRETS = "secrets.json"
LAST_STAGES = ("promote", "score", "compare")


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
class StageResult:
    """What a stage returns."""

    output: Location
    summary: Mapping[str, Any] = field(default_factory=dict)
    """The stage's part of the run's result. Keep it small: it travels in XCom."""
    work: Work = Work()
    seconds: Mapping[str, float] = field(default_factory=dict, compare=False)
    """How long it took, under its name. Whoever runs the stage fills this in."""


class StageRecord(Document):
    output: str
    summary: Json
    seconds: dict[str, float] = Field(default_factory=dict)


class RunSummary(Document):
    job: Json
    given: tuple[tuple[str, ...], ...] = ()
    """The settings that are not defaults. A release that lacks one of them must not resume the run."""
    as_of: datetime
    notes: tuple[str, ...]
    details: Json
    warnings: tuple[str, ...] = ()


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
    warnings: tuple[str, ...] = ()
    """What the verdict must say about the source."""
    _pins: set[Location] = field(default_factory=set, compare=False, repr=False)
    """Those that this process has made sure of."""

    @classmethod
    def freeze(cls, store: Store, job: Job, as_of: datetime, listing: Listing) -> Run:
        folder = layout.RUNS.at(store, job.name, f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}")

        def write(draft: Location) -> RunSummary:
            write_table(draft / PICTURES, listing.records)
            if len(listing.corrected):
                write_table(draft / CORRECTED, listing.corrected)
            if listing.confirmed:
                write_json(draft / CONFIRMED, {"keys": listing.confirmed})
            if len(listing.reviewed):
                write_table(draft / REVIEWED, listing.reviewed)
            settings, hidden = redact(job)
            if hidden:
                (draft / SECRETS).write_bytes(hidden.protected_for(store), private=True)
            return RunSummary(
                job=settings,
                given=tuple(given_settings(job)),
                as_of=as_of,
                notes=listing.notes,
                details=listing.details,
                warnings=listing.warnings,
            )

        return cls._from(store.make(folder, write))

    @classmethod
    def open(cls, uri: str) -> Run:
        folder = Location.parse(uri)
        if not is_run(folder):
            raise UserError(
                f"{folder} is not a run, or gc has removed it. Run ingest, and pass on the run it prints."
            )
        return cls._from(Output.open(folder))

    @classmethod
    def _from(cls, output: Output) -> Run:
        folder, frozen = output.folder, output.summary_as(RunSummary)
        hidden = Secrets.read_private(folder / SECRETS) if output.has(SECRETS) else None
        job, dropped = thaw(frozen.job, folder / SUMMARY, hidden)
        if needed := [".".join(path) for path in dropped if path in frozen.given]:
            raise UserError(
                f"{folder} was started by another release, and this one cannot use its {some_of(needed)}. "
                "Finish it with that release, or start a new run."
            )
        store = Store(folder.parent.parent.parent)
        return cls(store, folder, job, frozen.as_of, frozen.notes, frozen.details, frozen.warnings)

    def pictures(self, columns: Sequence[str] | None = None, chosen: np.ndarray | None = None) -> pa.Table:
        """The source's records, followed by those of the extra test sets. `chosen` flags the rows to read."""
        return read_table(self.folder / PICTURES, columns, chosen)

    def corrected(self) -> list[Json]:
        """The `key`, `label` and any `sha1` of each picture that the job relabels or, with None, drops."""
        has_any = Output.open(self.folder).has(CORRECTED)
        return read_table(self.folder / CORRECTED).to_pylist() if has_any else []

    def confirmed(self) -> tuple[str, ...]:
        """The keys of the pictures that the job's corrections or a review label."""
        has_any = Output.open(self.folder).has(CONFIRMED)
        return tuple(read_json(self.folder / CONFIRMED)["keys"]) if has_any else ()

    def reviewed(self) -> pa.Table:
        """The pictures that a review had settled when the run began, in `REVIEWED_SCHEMA`."""
        from imagepipeline_data.sources.listing import REVIEWED_SCHEMA

        has_any = Output.open(self.folder).has(REVIEWED)
        return read_table(self.folder / REVIEWED) if has_any else REVIEWED_SCHEMA.empty_table()

    def pin(self, location: Location) -> Location:
        """Keeps `gc` off an output or a cache while this run is live. Pin first, then look if it exists."""
        pin = Pin(path=self.store.relative(location))
        file = self._place(layout.PINS, key_of(pin.path))
        if file not in self._pins:
            write_pin(self.store, file, pin)
            self.store.look_again(location)
            self._pins.add(file)
        return location

    def pin_downloads(self, records: pa.Table) -> None:
        import pyarrow.compute as pc

        for segment in records.filter(pc.field("reader") == "span")["uri"].unique().to_pylist():
            self.pin(Location.parse(segment).parent)

    @property
    def scoring_page(self) -> Location:
        return self._place(layout.SCORING_PAGES)

    def hand_over(self, name: str, table: pa.Table) -> str:
        """Stores what is too large for a task's argument, or its result. Returns the name."""
        self.store.write_soon(self._place(layout.REQUESTS, f"{name}.parquet"), encode_table(table))
        return name

    def handed_over(self, name: str) -> pa.Table:
        return read_table(self._place(layout.REQUESTS, f"{name}.parquet"))

    def record(self, stage: str, result: StageResult) -> None:
        output = self.store.relative(result.output)
        done = StageRecord(output=output, summary=dict(result.summary), seconds=dict(result.seconds))
        self.store.write_soon(self._place(layout.STAGE_RESULTS, stage), done.encode())

    def result(self, stage: str) -> StageResult | None:
        """What the stage made, if it has ended in this run."""
        try:
            done = StageRecord.read(self._place(layout.STAGE_RESULTS, stage))
        except Missing:
            return None
        return StageResult(self.store / done.output, done.summary, seconds=done.seconds)

    def output(self, stage: str) -> Location:
        if result := self.result(stage):
            return result.output
        missing = self._place(layout.STAGE_RESULTS, stage)
        raise UserError(f"The {stage} stage has not ended: there is no {missing}. Run it first.")

    def _place(self, kind: Kind, *names: str) -> Location:
        return kind.at(self.store, self.folder.parent.name, self.folder.name, *names)


def is_run(folder: Location) -> bool:
    in_place = folder.parent.parent.name == layout.RUNS.top
    return in_place and any((folder / name).exists() for name in (SUMMARY, PICTURES))


def has_ended(store: Store, name: str, run_id: str) -> bool:
    return any(layout.STAGE_RESULTS.at(store, name, run_id, stage).exists() for stage in LAST_STAGES)
