"""Takes a large source that needs no labels through the steps of `catalogue`, and never holds it whole.

Only this host downloads and calls a hook: workers may have no network, and a site's limits hold for all of
them together.
"""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked, constrained_batches, countable

from imagepipeline_data.sources import cutting, selection
from imagepipeline_data.sources.layouts import containers
from imagepipeline_data.sources.listing import Listing, Record, Request, records_of, table_of, with_column
from imagepipeline_data.sources.manifest import Manifests, Tokens
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.paths import is_url
from imagepipeline_data.sources.pieces import Lister, Spread
from imagepipeline_data.sources.settings import SourceSettings, TableSettings
from imagepipeline_data.sources.spool import Spool, all_pointed_at, by_address
from imagepipeline_data.sources.subfolders import FOLDER, outline_of
from imagepipeline_data.sources.supplied import supplied_records
from imagepipeline_data.sources.synthetic import synthetic_records

_FETCHED_TOGETHER = 4
"""Partitions' worth of downloads. Each such stretch searches the store's earlier ones once."""

log = logging.getLogger(__name__)


class LargeSource:
    def __init__(
        self, settings: SourceSettings, request: Request, fewest: int, spread: Spread | None = None
    ) -> None:
        """`spread` has workers list what would take this host long."""
        self._settings, self._fewest, self._spread = settings, fewest, spread
        self._request = replace(request, has_pixels=bool(settings.pixels))
        self._lister = Lister(settings, self._request)
        self._has_urls = False
        self.downloaded = 0
        """How many pictures, for the partitions so far."""

    def partitions(self) -> Iterator[Partition] | None:
        """Returns them in the source's order, or None if they are too few and it can be listed again."""
        settings, pieces = self._settings, self._pieces()
        first = list(itertools.islice(pieces, self._fewest))
        if not first or (len(first) < self._fewest and not (settings.commons or settings.hook)):
            return None
        pieces = itertools.chain(first, pieces)
        if first[0].containers and not self._chooses:
            return pieces
        return cutting.of_records(self._records_in(pieces), self._fewest)

    @property
    def _chooses(self) -> bool:
        """Whether the use of a picture depends on others. `exclude` does: a second `a` is called `a (2)`."""
        return bool(self._settings.exclude or self._settings.pixels or self._settings.percent < 100)

    def _records_in(self, pieces: Iterable[Partition]) -> Iterator[pa.Table]:
        settings = self._settings
        if self._chooses or (settings.folder and self._spread):
            tables = self._lister.records_in_all(pieces, self._spread)
        else:
            tables = (piece.table for piece in pieces)
        if self._chooses:
            tables = _unique_and_not_excluded(tables, settings)
        if settings.percent < 100:
            tables = _percentage_of(tables, settings.percent)
        if settings.pixels:
            yield from by_address(self._fetched(self._with_pixels(tables, settings.pixels)))
        else:
            yield from self._fetched(tables)
        _tell(self._lister.top.tree.notes() if settings.folder else ())

    def _pieces(self) -> Iterator[Partition]:
        settings, request = self._settings, self._request
        in_the_folder = containers.settings_in(self._lister.top) if settings.folder else None
        if files := settings.table or settings.tfrecords or settings.hdf5 or in_the_folder:
            return cutting.of_files(files, f"source.{containers.kind_of(files)}")
        if settings.folder:
            return self._from_folder()
        if settings.manifest:
            return _in_pieces(self._from_manifests(Manifests(settings.manifest, request)))
        if settings.commons:
            from imagepipeline_data.sources.commons.source import commons_records

            return _in_pieces(
                commons_records(settings.commons, request, _FETCHED_TOGETHER * cutting.PICTURES)
            )
        if settings.hook:
            return _in_pieces(supplied_records(settings.hook, request))
        return _in_pieces(synthetic_records(settings.synthetic, request) if settings.synthetic else ())

    def _from_folder(self) -> Iterator[Partition]:
        top, sample = self._lister.top, self._fewest * cutting.PICTURES
        for piece in _in_pieces(outline_of(top, sample) if self._spread else top.pictures()):
            top.tree.forget()
            yield piece

    def _from_manifests(self, manifests: Manifests) -> Iterator[Record]:
        """Reads the rows twice, since it costs far more to look for their files."""
        paths = countable(record.uri or "" for record in manifests.written())
        tokens = Tokens(urls := countable(filter(is_url, paths)))
        if paths.items_seen < self._fewest * cutting.PICTURES:
            return
        self._has_urls = bool(urls.items_seen)
        for file in manifests.files:
            for record in manifests.located(file, {}, defer=True):
                yield tokens.apart(record._replace(split=file.split))
        _tell(sorted(manifests.remarks.notes))

    def _with_pixels(self, tables: Iterable[pa.Table], pixels: TableSettings) -> Iterator[pa.Table]:
        spelling = selection.spelling_of(self._settings)
        with Spool(filter(len, tables)) as spool:
            keys = (spelling(records["key"].combine_chunks()) for records in spool)
            if len(wanted := selection.all_sorted(map(selection.hashes_of, keys))):
                pieces = cutting.of_files(pixels, "source.pixels")
                yield from all_pointed_at(
                    self._lister.records_in_all(pieces, self._spread, wanted), spool, spelling
                )

    def _fetched(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        settings, request = self._settings, self._request
        if commons := settings.commons:
            from imagepipeline_data.sources.commons.source import with_thumbnails

            yield from self._in_stretches(tables, lambda some: with_thumbnails(some, commons, request))
        elif self._has_urls:
            from imagepipeline_data.sources.web.urls import Outages, with_downloads

            with Spool(tables) as spool:
                urls = sum(len(records.filter(pc.field("reader") == "url")) for records in spool)
                outages = Outages(request.max_rejected, urls)
                yield from self._in_stretches(
                    spool, lambda some: with_downloads(Listing(some), settings.web, request.store, outages)
                )
        else:
            yield from tables

    def _in_stretches(
        self, tables: Iterable[pa.Table], fetch: Callable[[pa.Table], Listing]
    ) -> Iterator[pa.Table]:
        records = (record for table in tables for record in records_of(table))
        for some in chunked(records, _FETCHED_TOGETHER * cutting.PICTURES):
            listing = fetch(table_of(some))
            self.downloaded += listing.downloaded
            for warning in listing.warnings:
                log.warning("%s", warning)
            yield listing.records


def _in_pieces(records: Iterable[Record]) -> Iterator[Partition]:
    def pictures(record: Record) -> int:
        return (record.reader == FOLDER and record.length) or 1

    return map(
        Partition.of_records, constrained_batches(records, cutting.PICTURES, get_len=pictures, strict=False)
    )


def _unique_and_not_excluded(tables: Iterable[pa.Table], settings: SourceSettings) -> Iterator[pa.Table]:
    excluded, left_out = selection.excluded_keys(settings.exclude), 0
    with Spool(filter(len, tables)) as spool:
        repeats = selection.Repeats(selection.hashes_of(records["key"]) for records in spool)
        for records in spool:
            if settings.splits == "ignore":
                records = with_column(records, "split", pa.nulls(len(records)))
            keys, kept = repeats.told_apart(records, repeats.among(selection.hashes_of(records["key"])))
            records = with_column(records, "key", keys).filter(kept)
            are_out = selection.are_excluded(records, excluded, selection.spelling_of(settings))
            left_out += are_out.sum()
            yield records.filter(~are_out)
    _tell([*repeats.notes(), *([selection.exclusion_note(excluded, left_out)] if settings.exclude else [])])


def _percentage_of(tables: Iterable[pa.Table], percent: float) -> Iterator[pa.Table]:
    with Spool(tables) as spool:
        _tell([(share := selection.Percentage(spool, percent)).note])
        yield from (records.filter(share.holds(records)) for records in spool)


def _tell(notes: Iterable[str]) -> None:
    for note in notes:
        log.info("%s", note)
