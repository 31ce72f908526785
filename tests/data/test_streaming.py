"""What keeps a large run's memory small gives the same answers as reading everything at once."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline_data import cache as caching
from imagepipeline_data.cache import Cache
from imagepipeline_data.images.fingerprint import LENGTH
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.storage.damage import Damaged, Missing
from imagepipeline_data.storage.documents import StoredTable, write_blocks

TABLE = pa.table({"number": np.arange(20_000), "text": [f"row {at}" for at in range(20_000)]})
MATRIX = np.random.default_rng(0).integers(0, 256, (5000, LENGTH), np.uint8)


@pytest.fixture
def file(store):
    write_blocks(file := store / "table.parquet", TABLE.schema, [TABLE[:3], TABLE[3:]])
    return file


@pytest.mark.parametrize("most_held", [0, 1 << 30])
def test_a_table_written_in_blocks_is_plain_parquet_and_gives_any_rows(file, most_held):
    stored, chosen = StoredTable.open(file, most_held), np.isin(np.arange(20_000), [1, 2, 9000, 19_999])
    assert stored.read() == pq.read_table(file.path) == TABLE
    assert stored.read(["text", "absent"], chosen) == TABLE.select(["text"]).filter(chosen)
    assert stored.read(["text"], chosen & False) == TABLE.select(["text"])[:0]
    assert [each for block in stored.blocks("number") for each in block.to_pylist()] == list(range(20_000))


@pytest.mark.parametrize("share", [0, 0.5, 0.995, 1])
def test_a_table_too_large_to_hold_is_checked_whole_before_any_of_it_is_used(file, share):
    data = bytearray(file.read_bytes())
    data[int(share * (len(data) - 1))] ^= 1
    file.write_bytes(bytes(data))
    stored = StoredTable.open(file, 0)
    with pytest.raises(Damaged, match="checksum"):
        next(stored.blocks("number"))
    file.remove()
    with pytest.raises(Missing):
        stored.read()


def test_fingerprints_are_joined_and_taken_as_a_matrix_would_be():
    both = Fingerprints.of([row.tobytes() for row in MATRIX[:10]]) + Fingerprints.of(MATRIX[10:])
    wanted = np.array([4999, 3, 4500, 3, 10, 3, 9])
    assert np.array_equal(both.take(wanted).take(np.arange(7)[::-1]).matrix(), MATRIX[wanted[::-1]])
    column = both.take(np.array([7, 0])).column_among(np.array([False, True, False, True]))
    assert column.to_pylist() == [None, MATRIX[7].tobytes(), None, MATRIX[0].tobytes()]


def test_a_lookup_in_several_rounds_finds_each_value_and_a_lost_segment_is_noticed(store, monkeypatch):
    monkeypatch.setattr(caching, "_ROWS_AT_ONCE", 1)
    cache = Cache(store, store / "cache", (pa.field("fingerprint", pa.binary()),))
    for segment in range(5):
        with cache.writer() as writer:
            for number in range(segment, 40, 5):
                writer.add(str(number), b"", fingerprint=MATRIX[number].tobytes())
    wanted = [39, 0, 7, 0, 21, 13]
    rows = cache.find(pa.array(map(str, wanted)))
    assert np.array_equal(Fingerprints.cached(cache, rows).matrix(), MATRIX[wanted])
    (cache.folder / rows["segment"][2].as_py()).remove()
    with pytest.raises(Missing):
        Fingerprints.cached(cache, rows).matrix()
