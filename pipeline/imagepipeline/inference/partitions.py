"""Scores a large source a partition at a time, in one launch, and reads the answers back in order.

A partition's answers are an output, named after its files' stamps and the classifier. So a scoring that was
killed goes on with the partitions that have none, and a partition whose files have changed has none. Where
the workers look up the stamps, only they can tell.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import prediction_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.launch import LaunchSpec, launch
from imagepipeline.runtime.converting import ensure_converted
from imagepipeline.runtime.hardware import needs_own_process
from imagepipeline.runtime.partition_worker import ANSWERS, KEYS, Errand, Scorer, Tally
from imagepipeline.runtime.predictions import unused_output
from imagepipeline_data.errors import counted
from imagepipeline_data.keys import key_of
from imagepipeline_data.pictures import decoders
from imagepipeline_data.progress import activity, progress
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.selection import Repeats
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import read_table
from imagepipeline_data.storage.outputs import Output

_WORKER = "imagepipeline.runtime.partition_worker:score_partitions"

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    answers: Iterator[pa.RecordBatch]
    work: Work
    partitions: int = 0
    """How many the source was cut into. 0 if it was taken whole."""
    reused: int = 0
    """How many of them an earlier run had scored."""


def score_partitions(
    run: Run, classifier: Classifier, partitions: Iterable[Partition], with_features: bool
) -> Scored:
    store = run.store
    predictions = run.pin(prediction_cache(store, classifier).folder)
    question = key_of(predictions.name, with_features, decoders())
    scorer, keys, errands = Scorer(run, classifier, with_features, question), [], {}
    with activity("cutting the source into partitions"):
        for partition in partitions:
            keys.append(key := scorer.key_of(partition))
            if not scorer.is_done(key):
                errands[key] = Errand(key, run.hand_over(key, partition.table))
    reused = sum(key not in errands for key in keys)
    log.info("The source has %s, of which %d are scored already", counted(len(keys), "partition"), reused)

    tally = _launch(scorer, key_of(keys), [*errands.values()])
    # The launch may have been that of an overlapping run, which found more of the partitions done.
    if left := [
        each for key, each in errands.items() if key not in tally.outputs and not scorer.is_done(key)
    ]:
        log.warning(
            "The workers cannot see the files of %s, so this host reads and decodes them. "
            "To spread that work too, put the source where every host finds it at the same path.",
            counted(len(left), "partition"),
        )
        prepared, decoded = zip(*(_prepared(scorer, errand) for errand in left), strict=True)
        tally += _launch(scorer, key_of(keys, "prepared"), prepared) + Tally(work=Work(decoded=sum(decoded)))
    folders = [layout.PREDICTIONS.at(store, tally.outputs.get(key, key)) for key in keys]
    return Scored(_answers(scorer, folders), tally.work, len(keys), reused + tally.reused)


def _launch(scorer: Scorer, key: str, errands: Sequence[Errand]) -> Tally:
    """`key` ignores what is done already, so that a retry finds the application that it left running."""
    if not errands:
        return Tally()
    run, output = scorer.run, unused_output(scorer.run, key)
    ensure_converted(run, scorer.classifier)
    arguments = {
        "classifier": run.store.relative(scorer.classifier.folder),
        "with_features": scorer.with_features,
        "question": scorer.question,
        "errands": run.hand_over(output.name, pa.Table.from_pylist([each._asdict() for each in errands])),
    }
    launch(LaunchSpec("score", _WORKER, run, output, arguments, own_process=needs_own_process(run.job)))
    return Output.open(output).summary_as(Tally)


def _prepared(scorer: Scorer, errand: Errand) -> tuple[Errand, int]:
    """Hashes and decodes a partition here. Also returns how many pictures were decoded."""
    partition = Partition(scorer.run.handed_over(errand.table)).located(scorer.finders)
    records = scorer.listed(partition)
    table = scorer.run.hand_over(f"{errand.name}-prepared", records)
    return Errand(errand.name, table, scorer.key_of(partition)), scorer.decode(records)[1]


def _answers(scorer: Scorer, folders: Sequence[Location]) -> Iterator[pa.RecordBatch]:
    """Yields the partitions' answers, with the keys that they would have in one list."""
    repeats = Repeats(map(_hashes_in, folders))
    with progress("Writing", len(folders), "partitions") as advance:
        for folder in folders:
            if len(hashes := _hashes_in(folder)):
                answers = read_table(folder / ANSWERS)
                if (involved := repeats.among(hashes)).any():
                    keys, kept = repeats.told_apart(_as_listed(answers, scorer.run), involved)
                    answers = answers.set_column(0, "key", keys).filter(kept)
                yield from answers.to_batches()
            advance(1)
    for note in repeats.notes():
        log.info("%s", note)


def _hashes_in(folder: Location) -> np.ndarray:
    hashes: np.ndarray = read_table(folder / KEYS)["hash"].to_numpy()
    return hashes


def _as_listed(answers: pa.Table, run: Run) -> pa.Table:
    """In one list, repeats are told apart before any file is hashed."""
    sha1s = pc.if_else(pc.equal(answers["reader"], "file"), None, answers["sha1"])
    splits = pa.nulls(len(answers)) if run.job.source.splits == "ignore" else answers["split"]
    return answers.select(["key", "label", "uri"]).append_column("sha1", sha1s).append_column("split", splits)
