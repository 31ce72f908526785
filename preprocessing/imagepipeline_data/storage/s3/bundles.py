"""Reads the small files of a folder, or the indexes at the ends of large ones, in one request.

A bundle holds a copy of each with its ETag, so a file that has changed since is read from its own place.
Bundles are made when they are missed, and can be deleted at any time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from imagepipeline_data.keys import key_of
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import encode_table, read_table
from imagepipeline_data.storage.layout import BUNDLES
from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.s3.bucket import in_parallel
from imagepipeline_data.storage.s3.memory import Memory

if TYPE_CHECKING:
    from imagepipeline_data.storage.store import Store

_MOST_UNBUNDLED = 3
_LARGEST_WHOLE = 1 << 20
_SCHEMA = pa.schema([("name", pa.string()), ("tag", pa.string()), ("tail", pa.large_binary())])


def prefetch(
    store: Store, memory: Memory, files: Sequence[Location], read_tail: Callable[[Location], bytes] | None
) -> None:
    wanted = {
        (file.name, known.tag): file
        for file in files
        if (known := memory.get(file.path)) and (read_tail or known.size <= _LARGEST_WHOLE)
    }
    if not wanted or wanted.keys() <= (tails := memory.tails(files[0].parent.path)).keys():
        return
    # A model's files keep their first name as they grow, and another model's have another.
    bundle = BUNDLES.at(store, key_of(store.relative(min(wanted.values()))))
    is_worth_it = len(wanted.keys() - tails.keys()) > _MOST_UNBUNDLED
    if is_worth_it and (table := store.read_or_set_aside(bundle, read_table)) is not None:
        tails |= {(row["name"], row["tag"]): row["tail"] for row in table.to_pylist()}
    for unwanted in tails.keys() - wanted.keys():
        del tails[unwanted]

    def fetch(version: tuple[str, str]) -> None:
        with suppress(Damaged, FileNotFoundError):  # Whoever reads the file meets that again.
            tails[version] = (read_tail or Location.read_bytes)(wanted[version])

    in_parallel(fetch, lacking := wanted.keys() - tails.keys())
    if len(lacking) > _MOST_UNBUNDLED:
        rows = [{"name": name, "tag": tag, "tail": tail} for (name, tag), tail in tails.items()]
        store.replace(bundle, encode_table(pa.Table.from_pylist(rows, _SCHEMA)))
