"""Cuts a large source that needs no labels into partitions, without reading a picture.

The cuts depend on what is near them and not on what came before, so a change to a source changes only
the partitions that hold it.
"""

import itertools
import logging
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from imagepipeline_data.sources.catalogue import without_lists
from imagepipeline_data.sources.columnar import open_table
from imagepipeline_data.sources.files import SourceFile, find_files, readable
from imagepipeline_data.sources.folder import open_folder
from imagepipeline_data.sources.layouts import containers
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Record, Request
from imagepipeline_data.sources.manifest import Manifests
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.paths import is_url
from imagepipeline_data.sources.settings import SourceSettings, TableSettings, TfrecordSettings
from imagepipeline_data.sources.synthetic import synthetic_records

PICTURES = 8192
"""A partition has about so many, and seldom twice as many."""
FILE_BYTES = 128 << 20
"""The size of a partition whose files do not say how many pictures they have."""
_THREADS = 8

log = logging.getLogger(__name__)


def partitions_of(settings: SourceSettings, request: Request, fewest: int) -> Iterator[Partition] | None:
    """Returns the partitions in the source's order, or None if they are too few or it cannot be cut.

    `percent` and `pixels` need the whole list, and so do downloads, which weigh each host's share of it.
    """
    if settings.percent < 100 or settings.pixels:
        return None
    partitions = _cut(settings, request, fewest)
    first = list(itertools.islice(partitions, fewest))
    return itertools.chain(first, partitions) if len(first) == fewest else None


def _cut(settings: SourceSettings, request: Request, fewest: int) -> Iterator[Partition]:
    files: containers.Containers | None = settings.table or settings.tfrecords
    if settings.folder:
        top = open_folder(without_lists(settings.folder, settings), request)
        if not (files := containers.settings_in(top)):
            yield from _of_folder(top)
    elif settings.manifest:
        yield from _of_manifests(Manifests(settings.manifest, request), fewest)
    elif settings.synthetic:
        yield from _of_records(synthetic_records(settings.synthetic, request))
    if isinstance(files, TableSettings | TfrecordSettings):
        yield from _of_files(files)


def _of_folder(top: Folder) -> Iterator[Partition]:
    for partition in _of_records(top.pictures()):
        top.tree.forget()
        yield partition
    _tell(top.tree.notes())


def _of_manifests(manifests: Manifests, fewest: int) -> Iterator[Partition]:
    """Reads the rows twice, since it costs far more to look for their files."""
    rows = 0
    for record in manifests.written():
        if is_url(record.uri or ""):
            return
        rows += 1
    if rows >= fewest * PICTURES:
        found = ((file, record) for file in manifests.files for record in manifests.located(file, {}))
        yield from _of_records(record._replace(split=file.split) for file, record in found)
        _tell(sorted(manifests.remarks.notes))


def _tell(notes: Iterable[str]) -> None:
    for note in notes:
        log.info("%s", note)


def _of_records(records: Iterable[Record]) -> Iterator[Partition]:
    """Content-defined chunking: the keys choose the cuts, so that a new picture does not move them all."""
    some: list[Record] = []
    for record in records:
        some.append(record)
        is_a_cut = len(some) >= PICTURES * 3 // 4 and not zlib.crc32(record.key.encode()) % (PICTURES // 4)
        if is_a_cut or len(some) == 2 * PICTURES:
            yield Partition.of_records(some)
            some = []
    if some:
        yield Partition.of_records(some)


def _of_files(settings: TableSettings | TfrecordSettings) -> Iterator[Partition]:
    """Large Parquet files are cut, and small files are put together."""
    is_table = isinstance(settings, TableSettings)
    files = find_files(settings, "source.table" if is_table else "source.tfrecords")
    some: list[SourceFile] = []
    total = 0.0
    for file, starts in zip(files, _row_groups(files) if is_table else itertools.repeat(()), strict=False):
        for part, size in _parts_of(file, starts):
            some.append(part)
            if (total := total + size) >= 1 or part.rows:
                yield Partition.of_files(settings, some)
                some, total = [], 0
    if some:
        yield Partition.of_files(settings, some)


def _row_groups(files: Sequence[SourceFile]) -> Iterator[Sequence[int]]:
    def starts_of(file: SourceFile) -> Sequence[int]:
        with readable(file), open_table(file.location) as table:
            return table.starts

    with ThreadPoolExecutor(_THREADS) as pool:
        for at in range(0, len(files), 8 * _THREADS):
            yield from pool.map(starts_of, files[at : at + 8 * _THREADS])


def _parts_of(file: SourceFile, starts: Sequence[int]) -> list[tuple[SourceFile, float]]:
    """Returns each part with its size in partitions. Only a row group that is too large is cut inside."""
    if not starts:
        return [(file, file.size / FILE_BYTES)]
    cuts = [0]
    for start, end in itertools.pairwise(starts):
        pieces = max((end - start) // PICTURES, 1)
        for cut in (start + math.ceil((end - start) * at / pieces) for at in range(1, pieces + 1)):
            if cut - cuts[-1] >= PICTURES and starts[-1] - cut >= PICTURES // 2:
                cuts.append(cut)
    if len(cuts) == 1:
        return [(file, starts[-1] / PICTURES)]
    return [(replace(file, rows=range(*ends)), 1) for ends in itertools.pairwise([*cuts, starts[-1]])]
