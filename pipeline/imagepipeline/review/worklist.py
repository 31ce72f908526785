"""What the page shows: the last run's doubts, a round from `pick`, and what was decided before."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.evaluations import WAITING, VerdictSummary
from imagepipeline.artifacts.registry import Registry, model_names
from imagepipeline.artifacts.reviews import Review, id_of
from imagepipeline.artifacts.runs import Run, is_run
from imagepipeline.picking.target import runs_past
from imagepipeline.report.waiting import EXAMPLES_OF_A_CLASS, Reason, WaitingFacts, waiting_in
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.sources.corrections.matching import files_of
from imagepipeline_data.sources.corrections.rounds import read_round
from imagepipeline_data.sources.labelling import Labelling, labelling_of
from imagepipeline_data.sources.listing import Record
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_table
from imagepipeline_data.storage.layout import DOWNLOADS
from imagepipeline_data.storage.outputs import Output


@dataclass(frozen=True)
class Item:
    reason: Reason
    key: str
    sha1: str
    label: str | None
    suggested: str | None
    record: Record
    """Where its file is."""
    is_in_test_split: bool = False
    """If so, nothing that a model says about it may be shown."""
    is_picked: bool = False
    """Whether it came from a pool, so that the source may lack it."""

    @property
    def id(self) -> str:
        return id_of(self.sha1, self.label)


@dataclass
class Worklist:
    facts: WaitingFacts
    items: dict[str, Item] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The `sha1`s of a few pictures of each class."""
    records: dict[str, Record] = field(default_factory=dict)
    """Of every picture that the page may ask for, by `sha1`."""

    @classmethod
    def read(cls, review: Review, round_file: Location | None) -> "Worklist":
        (facts, waiting), found = _waiting(review), []
        worklist = cls(facts)
        ledger = Ledger.read(review.store, review.name).pictures
        tests = {*ledger["sha1"].filter(pc.equal(ledger["split"], "test")).to_pylist()}
        for row in waiting:
            reason, suggested = row.pop("reason"), row.pop("suggested")
            worklist.records[row["sha1"]] = record = Record(**row)
            if reason == "example":
                for name in worklist.labelling.choices(row["label"]).present:
                    worklist.examples[name] = [*worklist.examples[name], row["sha1"]][:EXAMPLES_OF_A_CLASS]
            elif reason != "earlier":
                # A held-back picture is in no dataset yet, but the source or the ledger may bind it to test.
                is_test = reason == "test" or record.split == "test" or row["sha1"] in tests
                suggested = None if is_test else suggested
                found.append(Item(reason, record.key, row["sha1"], record.label, suggested, record, is_test))
        picked = _round(round_file, worklist.labelling, review, tests) if round_file else ()
        for item in (*picked, *found, *worklist._earlier(review, tests)):
            worklist.items.setdefault(item.id, item)
            worklist.records.setdefault(item.sha1, item.record)
        return worklist

    @property
    def labelling(self) -> Labelling:
        return labelling_of(self.facts.task)

    @property
    def classes(self) -> list[str]:
        """A round may bring classes that no run has had."""
        texts = (
            text
            for each in self.items.values()
            if each.reason == "round"
            for text in (each.label, each.suggested)
        )
        brought = (name for text in texts if text for name in self.labelling.choices(text).present)
        return sorted({*self.facts.classes, *brought}, key=str.casefold)

    def _earlier(self, review: Review, tests: set[str]) -> Iterator[Item]:
        for each in reversed(review.decisions.values()):
            record = review.record_of(each) or self.records.get(each.sha1) or Record(each.key)
            is_picked = bool(each.copy_sha1) or each.was is None
            yield Item("earlier", each.key, each.sha1, each.was, None, record, each.sha1 in tests, is_picked)


def _waiting(review: Review) -> tuple[WaitingFacts, list[Json]]:
    """A model that `pick --classes` started may have had no run, and has classes that no run has had."""
    registry = Registry(review.store, review.name)
    if review.start and not (registry.verdicts() or any(runs_past(registry, "preprocess"))):
        job = review.start.job(review.name)
        facts, rows = WaitingFacts(task=job.task, classes=[], rename={}, image=job.image), []
    else:
        facts, rows = WaitingFacts.of(table := _of_the_last_run(registry)), table.to_pylist()
    named = (facts.rename.get(name, name) for name in (review.start.classes if review.start else ()))
    return facts.model_copy(update={"classes": [*facts.classes, *named]}), rows


def _of_the_last_run(registry: Registry) -> pa.Table:
    """A run that shares an older run's report is asked itself, since the pictures may have moved."""
    store, name = registry.store, registry.name
    if not (verdicts := registry.verdicts()):
        for run in runs_past(registry, "preprocess"):
            return waiting_in(run, None)
        fix = did_you_mean(name, model_names(store)) or "Run its job, or name another store."
        raise UserError(f'There is no model "{name}" in {store.root}. {fix}')
    newest = [each for each in verdicts if each.outcome != "outdated"][-1]
    folder, report = store / newest.run, (store / newest.report).parent
    files = Output.open(report) if report.exists() else None
    if (
        files
        and files.has(WAITING)
        and (files.summary_as(VerdictSummary).run == newest.run or not is_run(folder))
    ):
        return read_table(report / WAITING)
    if files and is_run(folder) and (run := Run.open(folder.uri)).output("preprocess").exists():
        return waiting_in(run, files)
    raise UserError(f'`gc` has removed the last run of "{name}". Run its job again, and then review it.')


def _round(file: Location, labelling: Labelling, review: Review, tests: set[str]) -> Iterator[Item]:
    if not ((entry := file.stat()) and not entry.is_folder):
        raise UserError(f"There is no file {file}. Give one that `imagepipeline pick` wrote, or none.")
    try:
        picked = read_round(file, labelling)
    except UserError as error:
        raise UserError(f"{file} is not a round that `imagepipeline pick` wrote. {error}") from None
    if not (picked.is_picked or picked.is_tasks) or not all(row.sha1 for row in picked.rows):
        raise UserError(
            f"{file} is not a round as `imagepipeline pick` wrote it, with a path and a sha1 for each "
            "picture. Suspects and held-back pictures are shown without a file."
        )
    # `pick` has downloaded a picture of the web, so the review never needs the network.
    downloads = Cache(review.store, DOWNLOADS.at(review.store, "web"))
    places = downloads.find(pa.array([row.sha1 for row in picked.rows], pa.string())).to_pylist()
    for row, found, place in zip(picked.rows, files_of(picked), places, strict=True):
        key, sha1 = without_apostrophe(row.key), str(row.sha1)
        decision = review.decisions.get(id_of(sha1, row.label))
        copy = decision and review.record_of(decision)
        record = found._replace(key=key) if found and found.reader == "file" else copy or Record(key)
        if place["segment"]:
            uri = (downloads.folder / place["segment"]).uri
            record = Record(
                key, None, sha1, reader="span", uri=uri, offset=place["offset"], length=place["length"]
            )
        suggested = row.suggested and without_apostrophe(row.suggested)
        yield Item(
            "round", key, sha1, row.label, None if sha1 in tests else suggested, record, sha1 in tests, True
        )
