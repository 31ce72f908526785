"""A launch that lists the pieces of a large source. They and their records are request files of the run."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
from more_itertools import ilen

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import Run
from imagepipeline.launch import LaunchSpec, Topology, launch
from imagepipeline_data.errors import RetriableError, UserError, counted
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.listing import SCHEMA, Request
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.pieces import Listed, Lister, Wanted
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.outputs import Output

log = logging.getLogger(__name__)


class Tables(Document):
    counts: dict[str, int]
    """How many tables of records each piece has, by its name. One that was out of reach is missing."""
    passed_over: dict[str, int]


def list_in_workers(run: Run, pieces: Iterable[Partition], wanted: Wanted) -> Listed:
    name = "source" if wanted is None else "pixels"
    count = ilen(run.hand_over(f"{name}-{number}", piece.table) for number, piece in enumerate(pieces))
    if not count:
        return Listed(iter(()), Counter())
    hashes = None if wanted is None else run.hand_over("wanted", pa.table({"hash": wanted}))
    output = run.pin(layout.PREDICTIONS.at(run.store, key_of(run.folder.name, name)))
    arguments = {"name": name, "pieces": count, "wanted": hashes}
    launch(LaunchSpec("score", f"{__name__}:list_pieces", run, output, arguments))
    done = Output.open(output).summary_as(Tables)
    if left := count - len(done.counts):
        log.warning("The workers could not list %s of the source, so this host does.", counted(left, "part"))

    def tables_of(piece: str) -> Iterator[pa.Table]:
        return (run.handed_over(f"{piece}-{at}").cast(SCHEMA) for at in range(done.counts[piece]))

    names = (f"{name}-{number}" for number in range(count))
    return Listed(
        (tables_of(each) if each in done.counts else None for each in names), Counter(done.passed_over)
    )


def list_pieces(task: LaunchSpec, topology: Topology) -> None:
    """The task's output is `Tables`."""
    run, arguments, counts, passed_over = task.run, task.arguments, {}, Counter[str]()
    lister = Lister(run.job.source, unlabelled_request(run), is_a_guest=True)
    wanted = arguments["wanted"] and run.handed_over(arguments["wanted"])["hash"].to_numpy()
    for number in range(arguments["pieces"])[topology.rank :: topology.size]:
        name = f"{arguments['name']}-{number}"
        if piece := Partition(run.handed_over(name)).within_reach(lister.finders):
            try:
                lister.passed_over.clear()
                tables = enumerate(lister.records_in(piece, wanted))
                counts[name] = ilen(run.hand_over(f"{name}-{at}", records) for at, records in tables)
                passed_over += lister.passed_over
            except (OSError, RetriableError, UserError) as error:  # This host alone may be at fault.
                log.warning("%s leaves a part of the source to the submitter: %s", topology.name, error)
    log.info("%s has listed %s of the source", topology.name, counted(len(counts), "part"))
    own = Tables(counts=counts, passed_over=passed_over)
    shares = [*map(Tables.model_validate, task.gather(topology, "listed", own.as_json()))]
    if topology.is_chief:
        counts = {name: count for share in shares for name, count in share.counts.items()}
        passed_over = sum((Counter(share.passed_over) for share in shares), Counter[str]())
        run.store.build(task.output, lambda _: Tables(counts=counts, passed_over=passed_over))


def unlabelled_request(run: Run) -> Request:
    """A scoring's job has the `image` of its model."""
    image = run.job.image
    return Request(run.store, run.job.name, image.longer_side, labelled=False, range=image.range)
