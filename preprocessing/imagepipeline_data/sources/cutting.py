"""Cuts a large source that needs no labels into partitions, and never holds it whole.

The cuts depend on what is near them and not on what came before, so a change to a source changes only
the partitions that hold it. Only this host downloads and calls a hook: workers may have no network, and a
site's limits hold for all of them together.
"""

import itertools
import logging
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
from more_itertools import chunked, countable

from imagepipeline_data.sources.catalogue import without_lists
from imagepipeline_data.sources.columnar import open_table
from imagepipeline_data.sources.files import SourceFile, find_files, readable
from imagepipeline_data.sources.folder import open_folder
from imagepipeline_data.sources.layouts import containers
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Listing, Record, Request, records_of, table_of
from imagepipeline_data.sources.manifest import Manifests, Tokens
from imagepipeline_data.sources.partitions import Partition, blanked
from imagepipeline_data.sources.paths import is_url
from imagepipeline_data.sources.selection import are_excluded, excluded_keys, plain_titles
from imagepipeline_data.sources.settings import Hdf5Settings, SourceSettings, TableSettings
from imagepipeline_data.sources.supplied import supplied_records
from imagepipeline_data.sources.synthetic import synthetic_records

PICTURES = 8192
"""A partition has about so many, and seldom twice as many."""
FILE_BYTES = 128 << 20
"""The size of a partition whose files do not say how many pictures they have."""
_FETCHED_TOGETHER = 4
"""Partitions' worth of downloads. Each such stretch searches the store's earlier ones once."""
_THREADS = 8

log = logging.getLogger(__name__)


class Cutter:
    def __init__(self, settings: SourceSettings, request: Request, fewest: int) -> None:
        self._settings, self._request, self._fewest = settings, request, fewest
        self.downloaded = 0
        """How many pictures, for the partitions so far."""

    def partitions(self) -> Iterator[Partition] | None:
        """Returns them in the source's order, or None if they are too few or it cannot be cut.

        `percent` ranks the whole list, and `pixels` sorts it by where a table has each picture.
        """
        settings = self._settings
        if settings.percent < 100 or settings.pixels:
            return None
        partitions = self._cut()
        first = list(itertools.islice(partitions, self._fewest))
        if len(first) == self._fewest:
            return itertools.chain(first, partitions)
        if not (first and (settings.commons or settings.hook)):
            return None
        records = pa.concat_tables(each.table for each in first)  # Listing it whole would ask for it again.
        size = math.ceil(len(records) / self._fewest)
        return (Partition(records.slice(at, size)) for at in range(0, len(records), size))

    def _cut(self) -> Iterator[Partition]:
        settings, request = self._settings, self._request
        if files := settings.table or settings.tfrecords or settings.hdf5:
            return _of_files(files)
        if settings.folder:
            return _of_folder(open_folder(without_lists(settings.folder, settings), request))
        if settings.manifest:
            return _of_records(self._from_manifests(Manifests(settings.manifest, request)))
        if settings.commons:
            return _of_records(self._from_commons())
        if settings.hook:
            return _of_records(supplied_records(settings.hook, request))
        return _of_records(synthetic_records(settings.synthetic, request) if settings.synthetic else ())

    def _from_manifests(self, manifests: Manifests) -> Iterator[Record]:
        """Reads the rows twice, since it costs far more to look for their files."""
        paths = countable(record.uri or "" for record in manifests.written())
        tokens = Tokens(urls := countable(filter(is_url, paths)))
        if paths.items_seen < self._fewest * PICTURES:
            return
        records = (
            tokens.apart(record._replace(split=file.split))
            for file in manifests.files
            for record in manifests.located(file, {}, defer=True)
        )
        yield from self._with_downloads(records, urls.items_seen) if urls.items_seen else records
        _tell(sorted(manifests.remarks.notes))

    def _with_downloads(self, records: Iterable[Record], urls: int) -> Iterator[Record]:
        from imagepipeline_data.sources.web.urls import Outages, with_downloads

        outages, excluded = Outages(self._request.max_rejected, urls), excluded_keys(self._settings.exclude)
        for some in chunked(records, _FETCHED_TOGETHER * PICTURES):
            wanted = Listing(blanked(table_of(some), excluded))
            yield from self._counted(with_downloads(wanted, self._settings.web, self._request.store, outages))

    def _from_commons(self) -> Iterator[Record]:
        from imagepipeline_data.sources.commons.source import commons_in_stretches

        def select(records: pa.Table) -> pa.Table:
            return records.filter(~are_excluded(records, excluded, plain_titles))

        assert self._settings.commons
        excluded, size = excluded_keys(self._settings.exclude), _FETCHED_TOGETHER * PICTURES
        for listing in commons_in_stretches(self._settings.commons, self._request, select, size):
            yield from self._counted(listing)

    def _counted(self, listing: Listing) -> Iterator[Record]:
        self.downloaded += listing.downloaded
        _tell(listing.notes)
        for warning in listing.warnings:
            log.warning("%s", warning)
        return records_of(listing.records)


def _of_folder(top: Folder) -> Iterator[Partition]:
    if files := containers.settings_in(top):
        yield from _of_files(files)
        return
    for partition in _of_records(top.pictures()):
        top.tree.forget()
        yield partition
    _tell(top.tree.notes())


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


def _of_files(settings: containers.Containers) -> Iterator[Partition]:
    """Large Parquet and HDF5 files are cut, and small files are put together."""
    files = find_files(settings, f"source.{containers.kind_of(settings)}")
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
