"""Reading many small pieces of large files with few requests."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from imagepipeline_data.records import CHECKSUM_BYTES, checksum
from imagepipeline_data.storage.damage import Damaged, open_stored
from imagepipeline_data.storage.location import Location

_WORTH_SKIPPING = 64 << 10  # HDFS reads this many bytes in the time that one more request takes.
_LARGEST_READ = 8 << 20


class Span(NamedTuple):
    file: Location
    offset: int
    length: int


def read_checked(spans: Sequence[Span]) -> list[bytes]:
    """Like `read_spans`, for values that their checksum follows, as it does in shards and caches."""
    values = read_spans([Span(file, offset, length + CHECKSUM_BYTES) for file, offset, length in spans])
    for at, (file, offset, length) in enumerate(spans):
        values[at], stored = values[at][:length], values[at][length:]
        if checksum(values[at]) != stored:
            raise Damaged.of(file, f"the value at byte {offset} does not match its checksum")
    return values


def read_spans(spans: Sequence[Span]) -> list[bytes]:
    """The bytes of each span, in the order given. Each file is opened once and neighbours share a read."""
    pieces = [b""] * len(spans)
    order = sorted(range(len(spans)), key=lambda at: (spans[at].file.uri, spans[at].offset))
    for file, positions in itertools.groupby(order, key=lambda at: spans[at].file):
        with open_stored(file) as stream:
            for start, end, members in _neighbourhoods(spans, list(positions)):
                stream.seek(start)
                block = stream.read(end - start)
                if len(block) != end - start:
                    raise Damaged.of(file, f"it ends before byte {end}")
                for at in members:
                    begin = spans[at].offset - start
                    pieces[at] = block[begin : begin + spans[at].length]
    return pieces


def _neighbourhoods(spans: Sequence[Span], positions: list[int]) -> Iterator[tuple[int, int, list[int]]]:
    start = end = spans[positions[0]].offset
    members: list[int] = []
    for at in positions:
        _, offset, length = spans[at]
        if members and (offset - end > _WORTH_SKIPPING or end - start > _LARGEST_READ):
            yield start, end, members
            start, members = offset, []
        end = max(end, offset + length)
        members.append(at)
    yield start, end, members
