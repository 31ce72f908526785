"""Reading many small pieces of large files with few requests."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from imagepipeline_data.records import CHECKSUM_BYTES, checksum
from imagepipeline_data.storage.damage import Damaged, required
from imagepipeline_data.storage.location import Location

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

    def read(positions: list[int]) -> None:
        file, reads = spans[positions[0]].file, list(_neighbourhoods(spans, positions))
        with required(file):
            blocks = file.read_ranges([wanted for wanted, _ in reads])
            for (wanted, members), block in zip(reads, blocks, strict=True):
                if len(block) != len(wanted):
                    raise Damaged.of(file, f"it ends before byte {wanted.stop}")
                for at in members:
                    begin = spans[at].offset - wanted.start
                    pieces[at] = block[begin : begin + spans[at].length]

    order = sorted(range(len(spans)), key=lambda at: (spans[at].file.uri, spans[at].offset))
    by_file = [list(positions) for _, positions in itertools.groupby(order, key=lambda at: spans[at].file)]
    threads = spans[0].file.file_system.files_at_once if spans else 1
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(read, by_file))
    return pieces


def _neighbourhoods(spans: Sequence[Span], positions: list[int]) -> Iterator[tuple[range, list[int]]]:
    start = end = spans[positions[0]].offset
    members, widest_gap = list[int](), spans[positions[0]].file.file_system.worth_skipping
    for at in positions:
        _, offset, length = spans[at]
        if members and (offset - end > widest_gap or end - start > _LARGEST_READ):
            yield range(start, end), members
            start, members = offset, []
        end = max(end, offset + length)
        members.append(at)
    yield range(start, end), members
