import pyarrow as pa

from imagepipeline_data import cache as caching
from imagepipeline_data.cache import Cache


def add_segments(cache, numbers):
    for number in numbers:
        with cache.writer() as writer:
            writer.add(f"{number:040x}", b"%d" % number)


def test_a_lookup_reads_only_the_indexes_that_it_needs_and_misses_nothing(store, monkeypatch):
    def look_up(*numbers):
        read.clear()
        return list(cache.read(cache.find(pa.array([f"{number:040x}" for number in numbers])).drop_null()))

    cache, read, read_index = Cache(store, store / "cache"), [], caching.read_index
    monkeypatch.setattr(
        caching, "read_index", lambda file, *rest: read.append(file) or read_index(file, *rest)
    )
    add_segments(cache, range(100))
    assert look_up(7) == [b"7"]
    assert (look_up(99, 3, 1000), len(read)) == ([b"99", b"3"], 2)
    add_segments(cache, range(100, 105))
    assert (look_up(3, 104), len(read)) == ([b"3", b"104"], 6)
    cache.find(pa.array([f"{3:040x}"]))
    (cache.folder / cache.find(pa.array([f"{3:040x}"]))["segment"][0].as_py()).remove()
    assert look_up(3, 4) == [b"4"]
