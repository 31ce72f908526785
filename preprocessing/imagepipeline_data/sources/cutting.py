"""Where a large source is cut into partitions.

The cuts depend on what is near them and not on what came before, so a change to a source changes only
the partitions that hold it.
"""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
from more_itertools import chunked

from imagepipeline_data.sources.columnar import open_table
from imagepipeline_data.sources.files import SourceFile, find_files, readable
from imagepipeline_data.sources.layouts import containers
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.settings import Hdf5Settings, TableSettings

PICTURES = 8192
"""A partition has about so many, and seldom twice as many."""
FILE_BYTES = 128 << 20
"""The size of a partition whose files do not say how many pictures they have."""
_THREADS = 8


def of_records(tables: Iterable[pa.Table], fewest: int) -> Iterator[Partition]:
    """Too few partitions would leave processes idle, so then there are `fewest` smaller ones."""
    parts = _cut_by_keys(tables)
    if 0 < len(first := list(itertools.islice(parts, fewest))) < fewest:
        records = pa.concat_tables(first)
        size = math.ceil(len(records) / fewest)
        first = [records.slice(at, size) for at in range(0, len(records), size)]
    yield from map(Partition, itertools.chain(first, parts))


def _cut_by_keys(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Content-defined chunking: the keys choose the cuts, so that a new picture does not move them all."""
    held, count = list[pa.Table](), 0
    for records in tables:
        start = 0
        for end, key in enumerate(records["key"].to_pylist(), 1):
            is_a_cut = (count := count + 1) >= PICTURES * 3 // 4 and not zlib.crc32(key.encode()) % (
                PICTURES // 4
            )
            if is_a_cut or count == 2 * PICTURES:
                yield pa.concat_tables([*held, records[start:end]])
                held, count, start = [], 0, end
        held.append(records[start:])
    if count:
        yield pa.concat_tables(held)


def of_files(settings: containers.Containers, setting: str) -> Iterator[Partition]:
    """Large Parquet and HDF5 files are cut, and small files are put together."""
    files = find_files(settings, setting)
    some: list[SourceFile] = []
    total = 0.0
    for file, starts in zip(files, _row_groups(files, settings), strict=True):
        if isinstance(settings, Hdf5Settings) and not starts[-1]:
            continue
        for part, size in _parts_of(file, starts):
            some.append(part)
            if (total := total + size) >= 1 or part.rows:
                yield Partition.of_files(settings, some)
                some, total = [], 0
    if some:
        yield Partition.of_files(settings, some)


def _row_groups(files: Sequence[SourceFile], settings: containers.Containers) -> Iterator[Sequence[int]]:
    """Yields where each file's groups start, and where the last ends, if that is quick to find."""

    def starts_of(file: SourceFile) -> Sequence[int]:
        with readable(file):
            if isinstance(settings, TableSettings):
                with open_table(file.location) as table:
                    return table.starts
            if isinstance(settings, Hdf5Settings):
                from imagepipeline_data.sources.hdf5 import count_pictures

                return 0, count_pictures(file.location, settings)
        return ()

    with ThreadPoolExecutor(_THREADS) as pool:
        for some in chunked(files, 8 * _THREADS):
            yield from pool.map(starts_of, some)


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
