"""Lists the pieces of a large source, in the workers or here, where the submitter needs their records.

A piece is a `Partition` that may still change: it can have whole subfolders, and unwanted pictures.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from imagepipeline_data.sources.catalogue import without_lists
from imagepipeline_data.sources.folder import open_folder
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import SCHEMA, Request, records_of, table_of
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.paths import UNLOCATED, Finders
from imagepipeline_data.sources.selection import hashes_of, spelling_of
from imagepipeline_data.sources.settings import SourceSettings
from imagepipeline_data.sources.spool import Spool
from imagepipeline_data.sources.subfolders import FOLDER, with_folders_listed
from imagepipeline_data.sources.table import pixels_in

_ROWS = 16_384

Wanted = np.ndarray | None
"""For the pieces of `source.pixels`: the sorted hashes of the keys to look for."""


class Listed(NamedTuple):
    """What the workers have made of some pieces."""

    pieces: Iterator[Iterable[pa.Table] | None]
    """Each one's records, or None if it was out of reach."""
    passed_over: Counter[str]


Spread = Callable[[Iterable[Partition], Wanted], Listed]


class Lister:
    """Keep it for a whole task: it remembers listings."""

    def __init__(self, settings: SourceSettings, request: Request, *, is_a_guest: bool = False) -> None:
        self._settings, self._request, self._is_a_guest = settings, request, is_a_guest
        self.finders = Finders()

    @cached_property
    def top(self) -> Folder:
        assert self._settings.folder
        return open_folder(without_lists(self._settings.folder, self._settings), self._request)

    @property
    def passed_over(self) -> Counter[str]:
        """A folder's files that are not pictures, by suffix."""
        return self.top.tree.others if self._settings.folder else Counter()

    def records_in(self, piece: Partition, wanted: Wanted = None) -> Iterator[pa.Table]:
        """Pictures inside files get their hashes. Whole files do not, since they may not be wanted."""
        if wanted is not None:
            yield self._pixels_in(piece, wanted)
        elif piece.containers:
            yield piece.listed(self._request)
        elif FOLDER in piece.readers:
            records = with_folders_listed(records_of(piece.table), self.top, is_a_guest=self._is_a_guest)
            for some in chunked(records, _ROWS):
                self.top.tree.forget()
                yield table_of(some)
        else:
            yield piece.located(self.finders).table.cast(SCHEMA)

    def records_in_all(
        self, pieces: Iterable[Partition], spread: Spread | None, wanted: Wanted = None
    ) -> Iterator[pa.Table]:
        """Yields them in order. `spread` is called once."""
        if not spread:
            yield from (records for piece in pieces for records in self.records_in(piece, wanted))
            return
        with Spool(piece.table for piece in pieces) as spool:
            listed = spread(filter(_is_for_a_worker, map(Partition, spool)), wanted)
            self.passed_over.update(listed.passed_over)
            for piece in map(Partition, spool):
                tables = next(listed.pieces) if _is_for_a_worker(piece) else None
                if tables is None:
                    yield from self.records_in(piece, wanted)
                for table in tables or ():  # It may have folders that the worker has left.
                    yield from self.records_in(Partition(table))

    def _pixels_in(self, piece: Partition, wanted: np.ndarray) -> pa.Table:
        def are_wanted(keys: pa.Array) -> np.ndarray:
            hashes = hashes_of(spelling_of(self._settings)(keys))
            return np.asarray(wanted.take(wanted.searchsorted(hashes), mode="clip") == hashes)

        assert self._settings.pixels
        with piece.unchanged_files() as files:
            return pixels_in(files, self._settings.pixels, self._request.store, are_wanted)


def _is_for_a_worker(piece: Partition) -> bool:
    """A piece travels through the store, where a URL's credentials must not lie."""
    return "url" not in piece.readers and bool(piece.containers or piece.readers & {FOLDER, UNLOCATED})
