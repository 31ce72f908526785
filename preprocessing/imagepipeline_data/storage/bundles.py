"""Reads the small files of a folder, or the indexes at the ends of large ones, in one request to S3.

A bundle has one record for each, with the file's name and ETag, so a file that has changed since is read from
its own place. Bundles are made when they are missed, and can be deleted at any time. An empty one is a
mark of `Store.check_in_passing`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.keys import key_of
from imagepipeline_data.records import DamagedRecord, frame, read_records
from imagepipeline_data.storage.damage import Damaged, open_stored
from imagepipeline_data.storage.layout import BUNDLES, Rooted
from imagepipeline_data.storage.location import Location

if TYPE_CHECKING:
    from imagepipeline_data.storage.s3.bucket import Bucket

_MOST_UNBUNDLED = 3
_LARGEST_WHOLE = 1 << 20


def prefetch(
    store: Rooted, bucket: Bucket, files: Sequence[Location], read_tail: Callable[[Location], bytes] | None
) -> None:
    memory = bucket.memory
    wanted = {
        f"{file.name} {known.tag}".encode(): (file, known)
        for file in files
        if (known := memory.get(file.path)) and (read_tail or known.size <= _LARGEST_WHOLE)
    }

    def tail_of(name: bytes) -> bytes:
        with suppress(Damaged, FileNotFoundError):  # Whoever reads the file meets that again.
            return (read_tail or Location.read_bytes)(wanted[name][0])
        return b""

    def lacking() -> list[bytes]:
        return [name for name, (_, known) in wanted.items() if not known.has_end]

    @functools.cache
    def load_bundle() -> set[bytes]:
        """Returns the names that it lacks."""
        names = set(wanted)
        with suppress(Damaged, RetriableError):  # Another run may replace it meanwhile.
            for name, tail in read_bundle(bundle):
                if name in wanted:
                    file, known = wanted[name]
                    memory.keep(file.path, known, known.size - len(tail), b"" if known.has_end else tail)
                    names.discard(name)
        return names

    def renew() -> None:
        if len(load_bundle()) > _MOST_UNBUNDLED:
            with bundle.create() as stream:
                stream.writelines(frame(name + b"\n" + tail_of(name)) for name in wanted)

    if not wanted:
        return
    # A model's files keep their first name as they grow, and another model's have another.
    bundle = BUNDLES.at(store, key_of(store.relative(min(file for file, _ in wanted.values()))))
    is_due = sum(known.bundled_in != bundle.name for _, known in wanted.values()) > _MOST_UNBUNDLED
    if is_due and len(lacking()) > _MOST_UNBUNDLED:
        load_bundle()
    bucket.in_parallel(tail_of, lacking())
    if is_due:
        for _, known in wanted.values():
            known.bundled_in = bundle.name
        bucket.behind.try_to(bundle.path, renew)


def read_bundle(bundle: Location) -> Iterator[tuple[bytes, bytes]]:
    """Yields each file's name with its ETag, and its last bytes."""
    try:
        with open_stored(bundle) as stream:
            for _, record in read_records(stream):
                name, _newline, tail = record.partition(b"\n")
                yield name, tail
    except DamagedRecord as error:
        raise Damaged.of(bundle, str(error)) from None
