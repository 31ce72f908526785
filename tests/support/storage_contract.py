"""What every store must do. A subclass runs these against whichever `store` fixture it can see."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import read_json, read_table, write_table
from imagepipeline_data.storage.journal import Journal
from imagepipeline_data.storage.leases import hold, is_held
from imagepipeline_data.storage.spans import Span, read_spans

RACERS = 8


def race(act):
    barrier = threading.Barrier(RACERS)
    with ThreadPoolExecutor(RACERS) as pool:
        return list(pool.map(lambda number: act(number, barrier), range(RACERS)))


def killed_inside(store, block):
    """Runs a `with` statement in a process of its own, and kills that process inside it."""
    script = (
        "import sys, time\n"
        "from imagepipeline_data.storage import Store, leases\n"
        "store = Store.at(sys.argv[1])\n"
        "def stall(*_): print('inside', flush=True); time.sleep(600)\n"
    ) + block
    with subprocess.Popen([sys.executable, "-c", script, store.root.uri], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"inside\n"
        child.kill()


class StorageContract:
    def test_names_keep_every_character(self, store):
        names = ["a?b", "a#b", "a;b", "a%20b", "a b", "[a]*", "żółć"]
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(lambda name: (store / f"odd/{name}").write_bytes(name.encode()), names))
        assert [entry.name for entry in (store / "odd").entries()] == sorted(names)
        assert [Location.parse((store / f"odd/{name}").uri).read_bytes().decode() for name in names] == names

    def test_what_is_missing_is_empty_or_not_found(self, store):
        nothing = store / "no/such"
        assert nothing.stat() is None
        assert nothing.entries() == []
        nothing.remove()
        with pytest.raises(FileNotFoundError):
            nothing.read_bytes()

    def test_one_of_many_writers_of_a_file_wins(self, store):
        def write(number, barrier):
            barrier.wait()
            return store.write_once(store / "contested", bytes([number]))

        wins = race(write)
        assert wins.count(True) == 1
        assert (store / "contested").read_bytes() == bytes([wins.index(True)])

    def test_racing_builders_all_adopt_one_output(self, store):
        def build(number, barrier):
            def write(folder):
                (folder / f"by-{number}").write_bytes(b"x")
                barrier.wait()
                return {"builder": number}

            return store.build(store / "outputs/key", write).summary["builder"]

        (winner,) = set(race(build))
        assert [path for path, _ in (store / "outputs/key").walk()] == [f"by-{winner}", "summary.json"]
        assert list((store / "attempts").walk()) == []

    def test_a_killed_builder_leaves_no_output(self, store):
        killed_inside(
            store, "store.build(store / 'out', lambda draft: stall((draft / 'a').write_bytes(b'a')))"
        )
        assert not (store / "out").exists()
        assert store.build(store / "out", lambda _: {"second": True}).summary == {"second": True}

    def test_an_error_while_writing_leaves_nothing(self, store):
        def write(folder):
            with (folder / "half").create() as stream:
                stream.write(b"half")
                raise KeyError

        with pytest.raises(KeyError):
            store.build(store / "out", write)
        assert list(store.root.walk()) == []

    def test_racing_appenders_lose_no_entry(self, store):
        journal = Journal(store, store / "journal")

        def append(number, barrier):
            barrier.wait()
            while not journal.append(bytes([number]), after=len(journal.numbers())):
                pass

        race(append)
        assert sorted(journal.entry(number).read_bytes()[0] for number in journal.numbers()) == [
            *range(RACERS)
        ]

    def test_a_lease_outlasts_its_duration_while_held_and_keeps_others_out(self, store):
        with hold(store, "work", seconds=6) as lease:
            with (
                pytest.raises(RetriableError, match='holds the lease "work"'),
                hold(store, "work", wait_seconds=7),
            ):
                pass
            lease.check()
        assert not is_held(store, "work")

    def test_a_killed_holders_lease_lapses(self, store):
        killed_inside(store, "with leases.hold(store, 'work', seconds=3): stall()")
        with hold(store, "work", wait_seconds=60) as lease:
            lease.check()

    def test_racers_hold_a_lease_one_at_a_time(self, store):
        inside, seen = [], []

        def work(number, barrier):
            barrier.wait()
            with hold(store, "work", seconds=10):
                inside.append(number)
                time.sleep(0.02)
                seen.append(inside.copy())
                inside.remove(number)

        race(work)
        assert sorted(seen) == [[number] for number in range(RACERS)]

    def test_spans_come_back_in_the_order_asked_and_a_short_file_is_noticed(self, store):
        data, file = bytes(range(256)) * 1024, store / "data"
        file.write_bytes(data)
        places = [(200_000, 5), (3, 10), (5, 2), (0, 0), (len(data) - 1, 1)]
        assert read_spans([Span(file, *place) for place in places]) == [data[at : at + n] for at, n in places]
        with pytest.raises(Damaged, match="data is damaged: it ends before byte"):
            read_spans([Span(file, len(data) - 1, 2)])

    def test_a_cache_packs_many_values_into_few_files(self, store):
        cache = Cache(store, store / "cache", (pa.field("note", pa.string()),))
        for batch in (range(300), range(250, 600)):
            with cache.writer() as writer:
                for number in batch:
                    writer.add(str(number), b"v%d" % number, note=f"n{number}")
        assert len(cache.folder.entries()) == 2
        wanted = pa.array(["599", "absent", "0", None, "260", "absent"])
        assert cache.missing(wanted).tolist() == [1]
        rows = cache.find(wanted, ["note"])
        assert rows["note"].to_pylist() == ["n599", None, "n0", None, "n260", None]
        assert list(cache.read(rows.drop_null())) == [b"v599", b"v0", b"v260"]

    def test_trees_travel_to_and_from_the_local_disk(self, store):
        with (store / "tree").local_draft() as draft:
            (draft / "deep").mkdir()
            (draft / "deep" / "file").write_bytes(b"kept")
        with (store / "tree").local_copy() as copy:
            assert (copy / "deep" / "file").read_bytes() == b"kept"

    def test_documents_from_a_later_release_are_refused(self, store):
        write_table(store / "table", pa.table({"a": [1]}))
        assert read_table(store / "table").to_pydict() == {"a": [1]}
        (store / "later").write_bytes(b'{"format": 99}')
        with pytest.raises(UserError, match="Upgrade ImagePipeline"):
            read_json(store / "later")

    def test_a_replaced_file_is_the_new_one(self, store):
        for data in (b"old", b"new"):
            store.replace(store / "record", data)
        assert (store / "record").read_bytes() == b"new"
        assert list((store / "attempts").walk()) == []

    def test_an_output_with_a_changed_file_is_refused_and_one_with_a_cut_file_is_made_again(self, store):
        def write(folder):
            (folder / "deep/file").write_bytes(b"whole")
            return {}

        output = store.build(store / "out", write)
        store.replace(store / "out/deep/file", b"whale")
        with pytest.raises(Damaged, match="out/deep/file is damaged"), output.local_copy("deep"):
            pass
        store.replace(store / "out/deep/file", b"who")
        assert store.build(store / "out", write).read_bytes("deep/file") == b"whole"
        assert [path.partition("/")[2] for path, _ in (store / "damaged").walk()] == [
            "out/deep/file",
            "out/summary.json",
        ]
