"""What each process does when a large source is scored: all the work for its own partitions, in turn."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.old_formats import forget_misread_pictures, upgrade
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.runtime.answers import FEATURES, read_answers
from imagepipeline.runtime.hardware import Hardware, devices_for
from imagepipeline.runtime.listing_worker import unlabelled_request
from imagepipeline.runtime.memory import log_peaks, with_peaks
from imagepipeline.runtime.predictions import UNREAD, decode_for
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline.runtime.worker import fill_caches
from imagepipeline_data.beam.decoding import LocalDecoding
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.paths import Finders
from imagepipeline_data.sources.selection import hashes_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document, Json, write_table

ANSWERS, KEYS = "answers.parquet", "keys.parquet"
"""The files of a partition's output. The second has a hash of each key, by which repeats are found."""

log = logging.getLogger(__name__)


class Errand(NamedTuple):
    name: str
    table: str
    """The name under which the partition was handed over."""
    prepared_as: str | None = None
    """Its output's key, if the submitter has hashed and decoded it, so that the source is not needed."""


class Tally(Document):
    outputs: dict[str, str] = Field(default_factory=dict)
    """The key of each errand's answers, by its name."""
    work: Work = Work()
    reused: int = 0
    """How many of them were there already."""

    def __add__(self, other: "Tally") -> "Tally":
        outputs, work = self.outputs | other.outputs, self.work + other.work
        return Tally(outputs=outputs, work=work, reused=self.reused + other.reused)


@dataclass(frozen=True)
class Scorer:
    """Takes a partition through each step. Any process can, the submitter too."""

    run: Run
    classifier: Classifier
    with_features: bool
    question: str
    """The key of all but the pictures that determines the answers."""
    finders: Finders = field(default_factory=Finders)

    def key_of(self, partition: Partition) -> str:
        return key_of(partition.key, self.question)

    def is_done(self, key: str) -> bool:
        return bool(self.run.store.finished(self.run.pin(layout.PREDICTIONS.at(self.run.store, key))))

    @cached_property
    def _decoding(self) -> LocalDecoding:
        workers = self.run.job.preprocess.workers or usable_cores()
        return LocalDecoding(self.run.store, self.classifier.recipe, workers)

    def listed(self, partition: Partition) -> pa.Table:
        records = partition.listed(unlabelled_request(self.run))
        if upgrade(self.run.store).has_format_1_pictures:
            forget_misread_pictures(self.run.store, records, [self.classifier.recipe])
        return records

    def decode(self, records: pa.Table, *, has_source: bool = True) -> tuple[Sha1s, int]:
        """Returns the pictures that a model is yet to see, and how many had to be decoded for that."""

        def decode(sha1s: Sha1s) -> int:
            wanted = records.filter(pc.is_in(records["sha1"], value_set=sha1s))
            return self._decoding.decode_missing(wanted).count if has_source else 0

        return decode_for(self.run, self.classifier, records["sha1"], self.with_features, decode)

    def publish(self, records: pa.Table, key: str) -> str:
        """Returns the key that the answers got. Later runs must not find a failure that may pass."""
        batches = list(read_answers(self.run.store, self.classifier, records, self.with_features))
        key = key_of(key, self.run.folder.name) if any(map(_may_be_better_later, batches)) else key

        def write(draft: Location) -> Json:
            write_table(draft / KEYS, pa.table({"hash": hashes_of(records["key"])}))
            if batches:
                write_table(draft / ANSWERS, pa.Table.from_batches(batches))
            return {}

        self.run.store.build(self.run.pin(layout.PREDICTIONS.at(self.run.store, key)), write)
        return key


def score_partitions(task: LaunchSpec, topology: Topology) -> None:
    """The task's output is a `Tally`. It lacks the errands that were out of reach."""
    run, store, arguments = task.run, task.run.store, task.arguments
    classifier = Classifier.open(store / arguments["classifier"])
    scorer = Scorer(run, classifier, arguments["with_features"], arguments["question"])
    converted = find_converted(classifier)
    devices = devices_for(run.job, topology, is_converted=bool(converted))
    runner = ClassifierRunner(classifier, converted, Hardware.of(run.job, devices))
    errands = [Errand(**row) for row in run.handed_over(arguments["errands"]).to_pylist()]
    own, tally = errands[topology.rank :: topology.size], Tally()
    for number, errand in enumerate(own, 1):
        tally += _carried_out(errand, scorer, runner)
        log.info("%s has scored partition %d of its %d", topology.name, number, len(own))
    log_peaks(topology.name, with_peaks(devices))
    payloads = task.gather(topology, "scored", tally.as_json())
    if topology.is_chief:
        store.build(task.output, lambda _: sum(map(Tally.model_validate, payloads), Tally()))


def _carried_out(errand: Errand, scorer: Scorer, runner: ClassifierRunner) -> Tally:
    store, key = scorer.run.store, errand.prepared_as
    records = scorer.run.handed_over(errand.table)
    if not key:
        locate = Partition.located if scorer.run.job.cluster.launcher == "local" else Partition.within_reach
        if not (partition := locate(Partition(records), scorer.finders)):
            return Tally()
        if scorer.is_done(key := scorer.key_of(partition)):
            return Tally(outputs={errand.name: key}, reused=1)
        records = scorer.listed(partition)
    wanted, decoded = scorer.decode(records, has_source=not errand.prepared_as)
    embedded = fill_caches(store, runner, wanted, Topology(), scorer.with_features) if len(wanted) else 0
    return Tally(
        outputs={errand.name: scorer.publish(records, key)}, work=Work(decoded=decoded, embedded=embedded)
    )


def _may_be_better_later(answers: pa.RecordBatch) -> bool:
    """Whether a file was found and then could not be hashed, decoded or embedded."""
    is_unhashed = (pc.field("reader") == "file") & pc.field("uri").is_valid() & pc.field("sha1").is_null()
    is_lacking = is_unhashed | (pc.field("error") == UNREAD)
    if FEATURES.name in answers.schema.names:
        is_lacking |= pc.field("error").is_null() & pc.field(FEATURES.name).is_null()
    return bool(len(answers.filter(is_lacking)))
