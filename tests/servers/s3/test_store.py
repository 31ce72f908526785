"""What only a store on S3 has to get right. `make test-s3-store` runs the other suites there too."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pyarrow as pa
import pytest

from imagepipeline.artifacts.pins import Pin, write_pin
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.sources.commons.stored import remove_older_than
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.claims import ByConditionalWrite
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import encode_json, read_json
from imagepipeline_data.storage.journal import MirroredJournal
from imagepipeline_data.storage.latest import Latest
from imagepipeline_data.storage.layout import COMMONS_LISTINGS, COMMONS_PAUSES
from imagepipeline_data.storage.leases import Lease, hold
from imagepipeline_data.storage.s3 import memory
from imagepipeline_data.storage.spans import Span, read_spans
from tests.support import s3, stores
from tests.support.damage import command, damage

KEY = "0" * 24


@pytest.fixture
def store(seaweed, monkeypatch):
    monkeypatch.setattr(ByConditionalWrite, "notice_seconds", 0)
    return Store.at(s3.new_prefix())


def built_by(name):
    def write(draft):
        for path in ("shared", f"deep/by-{name}"):
            (draft / path).write_bytes(name.encode())
        return {"builder": name}

    return write


def contents(folder):
    return {path: (folder / path).read_bytes() for path, _ in folder.walk() if path != "summary.json"}


def assert_built_by(store, folder, name):
    assert store.finished(folder).summary == {"builder": name}
    assert contents(folder) == {"shared": name.encode(), f"deep/by-{name}": name.encode()}


class Stall:
    """Holds up the first request that has these words, until `resume`."""

    def __init__(self, proxy, method, words):
        self._reached, self._resumed = threading.Event(), threading.Event()

        def before(request):
            if request.command == method and words in request.path and not self._reached.is_set():
                self._reached.set()
                self._resumed.wait(60)

        proxy.before = before

    def during(self, work):
        self._work = ThreadPoolExecutor(1).submit(work)
        assert self._reached.wait(60), self._work.result(0)
        return self

    def resume(self):
        self._resumed.set()
        return self._work.result(60)


@pytest.mark.parametrize("fate", ["no condition", 501])
def test_a_server_that_does_not_honour_the_condition_is_refused_before_anything_is_stored(store, proxy, fate):
    proxy.before = lambda request: setattr(
        request, "fate", fate if "If-None-Match" in request.headers else None
    )
    with pytest.raises(UserError, match="does not honour If-None-Match"):
        store.write_once(store / "entry", b"first")
    assert list(store.root.walk()) == []


@pytest.mark.parametrize("fate", ["lost answer", 409])
def test_a_write_without_a_clear_answer_is_read_back(store, proxy, fate):
    def spoil_one():
        fates = [fate]
        proxy.before = lambda request: setattr(request, "fate", fates.pop() if fates else None)

    store.write_once(store / "other", b"")
    spoil_one()
    assert store.write_once(store / "entry", b"same bytes")
    spoil_one()
    assert not store.write_once(store / "entry", b"same bytes")


def test_a_large_file_travels_in_parts_and_outlasts_a_broken_answer(store, proxy):
    data = bytes(range(251)) * 70_000
    with store.writer(store / "large") as stream:
        stream.write(data)
    fates = [None, "cut answer", None, "cut answer"]
    proxy.before = lambda request: setattr(request, "fate", fates.pop() if fates else None)
    with (store / "large").open() as stream:
        assert b"".join(iter(lambda: stream.read(100_000), b"")) == data
    assert sum("partNumber" in request for request in proxy.requests) == 2
    assert not fates and sum(request.startswith("GET") for request in proxy.requests) <= 5


def test_a_run_reads_back_a_large_file_that_it_has_published_with_one_request(store, proxy):
    data = bytes(range(251)) * 70_000
    with store.remembering():
        output = store.build(
            store / f"weights/large-{KEY}", lambda draft: (draft / "file").write_bytes(data) or {}
        )
        proxy.requests.clear()
        output.check()
        with output.local_copy("file") as copy:
            assert copy.read_bytes() == data
    assert sum(request.endswith("/file") for request in proxy.requests) == 1


def test_a_large_output_that_has_passed_its_check_is_fetched_again_only_if_it_changes(store, proxy):
    output = store.build(store / f"weights/large-{KEY}", built_by("a"))
    for _ in range(2):
        store.check_in_passing(output)
    assert (
        sum(
            request.startswith("GET") and request.endswith("large-" + KEY + "/shared")
            for request in proxy.requests
        )
        == 1
    )
    (output.folder / "shared").write_bytes(b"b")
    with pytest.raises(Damaged, match="shared"):
        store.check_in_passing(output)


def test_what_is_read_ahead_is_fetched_once(store, proxy):
    output = store.build(store / f"weights/large-{KEY}", built_by("a"))
    proxy.requests.clear()
    with store.remembering():
        output.folder.read_ahead()
        assert output.read_bytes("shared") == b"a"
        assert len(proxy.requests) == 4  # The listing, and each file.
        assert output.read_bytes("deep/by-a") == b"a"
    assert len(proxy.requests) == 4


def test_whoever_comes_next_finishes_a_half_published_folder(store, proxy):
    stall = Stall(proxy, "PUT", "/out/summary.json").during(lambda: store.build(store / "out", built_by("a")))
    assert (store / "out/shared").exists()
    assert not (store / "out").exists() and not store.finished(store / "out")
    assert store.build(store / "out", built_by("b")).summary == {"builder": "a"}
    assert stall.resume().summary == {"builder": "a"}
    assert_built_by(store, store / "out", "a")
    assert list((store / "attempts").walk()) == []


def test_a_writer_that_claims_a_finished_folder_changes_nothing(store, proxy):
    stall = Stall(proxy, "PUT", "/out/.claim").during(lambda: store.build(store / "out", built_by("late")))
    store.build(store / "out", built_by("b"))
    assert stall.resume().summary == {"builder": "b"}
    assert_built_by(store, store / "out", "b")


@pytest.mark.parametrize("stalled_at", [".claim", "shared", "summary.json"])
@pytest.mark.parametrize("is_built_again", [False, True])
def test_a_stalled_writer_cannot_bring_back_what_gc_deleted(
    store, proxy, monkeypatch, stalled_at, is_built_again
):
    folder = store / f"datasets/{KEY}"
    store.write_once(store / "cache/hashes/sign", b"")
    stall = Stall(proxy, "PUT", f"{KEY}/{stalled_at}").during(lambda: store.build(folder, built_by("a")))
    while stalled_at == "shared" and not (folder / "deep/by-a").exists():
        pass
    stores.let_days_pass(store.root, 8, monkeypatch)
    assert command("gc", "--store", store.root).code == 0
    assert list(folder.walk()) == []
    if is_built_again:
        store.build(folder, built_by("b"))
        assert stall.resume().summary == {"builder": "b"}
    else:
        with pytest.raises(RetriableError, match="stalled"):
            stall.resume()
        assert not folder.exists()
        store.build(folder, built_by("b"))
    assert_built_by(store, folder, "b")


def test_a_stalled_writer_does_not_win_a_number_that_was_deleted(store, proxy):
    (lease := Lease(store, "work", seconds=0.01)).acquire(0)
    stall = Stall(proxy, "PUT", "/00000002.json").during(lease._renew)
    with hold(store, "work"):
        pass
    assert not stall.resume()

    latest = Latest(store, COMMONS_PAUSES, "wiki")
    stall = Stall(proxy, "PUT", "/00000001.json").during(lambda: latest.write({"by": "stalled"}))
    latest.write({"by": "first"})
    latest.write({"by": "second"})
    with pytest.raises(RetriableError, match="at the same time"):
        stall.resume()
    assert latest.read() == {"by": "second"}


def test_setting_aside_deletes_nothing_of_what_another_run_publishes_meanwhile(store, proxy):
    store.build(folder := store / f"datasets/{KEY}", built_by("a"))
    store.set_aside(folder, Damaged.of(folder / "shared"))
    assert not folder.exists() and (folder / "shared").exists()
    store.build(folder, built_by("b"))
    assert_built_by(store, folder, "b")


@pytest.mark.parametrize("does_gc_run", [False, True])
def test_a_run_goes_on_while_its_pin_travels_but_publishes_nothing_if_gc_has_missed_it(
    store, proxy, client, monkeypatch, does_gc_run
):
    monkeypatch.setattr(ByConditionalWrite, "notice_seconds", 0.2)
    arrived = threading.Event()
    proxy.before = lambda request: "/pins/" in request.path and arrived.wait(60)
    with (
        pytest.raises(RetriableError, match="stalled") if does_gc_run else nullcontext(),
        store.remembering(),
    ):
        write_pin(store, store / "pins/one.json", Pin(path="out"))
        time.sleep(0.2)
        if does_gc_run:
            s3.other_client().open_output_stream((store / "leases/gc/00000002.json").uri[5:], None).close()
        assert not client.get_file_info((store / "pins/one.json").uri[5:]).is_file
        arrived.set()
        store.build(store / "out", built_by("a"))
    assert (store / "out").exists() != does_gc_run


@pytest.mark.parametrize("status", [None, 403])
def test_a_run_reads_what_it_has_sent_at_once_and_nothing_overtakes_it(store, proxy, status):
    def hold_the_first(request):
        if request.command == "PUT" and request.path.endswith("/first"):
            assert arrived.wait(60)
            request.fate = status

    arrived, proxy.before = threading.Event(), hold_the_first
    with pytest.raises(UserError, match="refuses") if status else nullcontext(), store.remembering():
        with store.remembering():  # A stage's end is not the run's.
            store.write_soon(store / "sent/first", b"1")
            store.write_soon(store / "sent/second", b"2")
        assert [(store / "sent" / name).read_bytes() for name in ("first", "second")] == [b"1", b"2"]
        assert not [request for request in proxy.requests if "second" in request]
        threading.Timer(0.1, arrived.set).start()
        assert len((store / "sent").entries()) == (0 if status else 2)
        store.write_once(store / "sent/third", b"3")
    assert len((store / "sent").entries()) == (0 if status else 3)


def test_a_run_uses_its_output_while_that_is_copied_into_place(store, proxy, client):
    arrived = threading.Event()
    proxy.before = lambda request: "x-amz-copy-source" in request.headers and arrived.wait(30)
    with store.remembering():
        store.build(store / "out", built_by("a"))
        assert_built_by(store, store / "out", "a")
        assert not client.get_file_info((store / "out/summary.json").uri[5:]).is_file
        threading.Timer(0.1, arrived.set).start()
        store.write_once(store / "next", b"")
        assert client.get_file_info((store / "out/summary.json").uri[5:]).is_file
    assert_built_by(store, store / "out", "a")


@pytest.mark.parametrize(("path", "shared"), [("out", True), ("runs/tiny/one", False)])
def test_a_run_waits_for_its_own_folder_and_for_a_draft_that_it_is_about_to_clear(
    store, proxy, client, path, shared
):
    proxy.before = lambda request: "x-amz-copy-source" in request.headers and time.sleep(0.2)
    with store.remembering():
        store.build(store / path, built_by("a"), shared=shared)
        assert client.get_file_info((store / path / "summary.json").uri[5:]).is_file
    assert_built_by(store, store / path, "a")


def test_a_run_that_has_used_its_output_stops_if_another_takes_its_place(store, proxy, client, tmp_path):
    (other := Store.at(tmp_path)).build(other / "out", built_by("b"))
    is_replaced = threading.Event()
    proxy.before = lambda request: "x-amz-copy-source" in request.headers and is_replaced.wait(30)
    with pytest.raises(RetriableError, match="stalled"), store.remembering():
        store.build(store / "out", built_by("a"))
        client.delete_dir_contents((store / "attempts").uri[5:])
        s3.sync(tmp_path, store.root.uri)
        is_replaced.set()
        store.write_once(store / "next", b"")
    assert (store / "out/shared").read_bytes() == b"b" and not (store / "next").exists()


def test_one_listing_tells_what_is_absent_until_the_run_writes_or_takes_a_lease(store, proxy, client):
    store.write_once(store / "kind/old/file", b"1")
    with store.remembering():
        proxy.requests.clear()
        (store / "kind").list_ahead()
        assert not any(store.has(store / "kind" / name) for name in ("own", "theirs", "own/deeper"))
        assert len(proxy.requests) == 1 and store.has(store / "kind/old")
        assert not (store / "kind/own").exists()
        store.write_once(store / "kind/own/deeper/file", b"1")
        client.open_output_stream((store / "kind/theirs/file").uri[5:], None).close()
        assert store.has(store / "kind/own") and not store.has(store / "kind/theirs")
        with hold(store, "any"):
            assert store.has(store / "kind/theirs")


def test_gc_without_grace_spares_what_is_being_published(store, proxy):
    store.write_once(store / "cache/hashes/sign", b"")
    run = store / "runs/tiny/20260101T000000-00000000"
    stall = Stall(proxy, "PUT", "00/summary.json").during(lambda: store.build(run, built_by("a")))
    assert (
        json.loads(command("gc", "--older-than=0", "--store", store.root, "--json").stdout)["garbage"] == []
    )
    assert stall.resume().summary == {"builder": "a"}


def test_an_interrupted_listing_of_commons_is_kept_until_it_is_old(store, monkeypatch):
    (latest := Latest(store, COMMONS_LISTINGS, "wiki")).write({"pages": 3})
    for days, left in ((0, {"pages": 3}), (2, {})):
        stores.let_days_pass(store.root, days, monkeypatch)
        remove_older_than(store, COMMONS_LISTINGS, 86400)
        assert latest.read() == left


def test_a_half_discarded_folder_is_absent_and_no_damage_on_either_side(store, proxy, tmp_path):
    store.write_once(store / "cache/hashes/sign", b"")
    store.build(folder := store / f"datasets/{KEY}", built_by("a"))
    deletions = []

    def refuse_the_second_deletion(request):
        deletions.extend([request] * (request.command == "POST"))
        request.fate = 403 if request.command == "POST" and len(deletions) == 2 else None

    proxy.before = refuse_the_second_deletion
    with pytest.raises(UserError):
        store.discard(folder)
    assert (folder / "shared").exists() and not folder.exists()
    assert json.loads(command("verify", "--store", store.root, "--json").stdout)["problems"] == []
    for each in (Store(stores.copy(store.root, tmp_path / "copy")), store):
        each.build(each / f"datasets/{KEY}", built_by("b"))
        assert_built_by(each, each / f"datasets/{KEY}", "b")


def test_a_run_that_goes_by_its_last_look_at_a_journal_still_loses_a_race(store, client, monkeypatch):
    journal = MirroredJournal(store, store / "journal")
    with store.remembering():
        journal.append(b"own", after=0)
        assert len(journal.entries()) == 1
        with client.open_output_stream(journal.entry(2).uri[5:], None) as stream:
            stream.write(b"another's")
        assert len(journal.entries()) == 1 and not journal.append(b"own", after=1)
        assert len(journal.entries()) == 2 and journal.append(b"own", after=2)
        client.open_output_stream(journal.entry(4).uri[5:], None).close()
        monkeypatch.setattr(memory, "RECENT_SECONDS", 0)
        assert len(journal.entries()) == 4
    assert journal.copies.entry(2).read_bytes() == b"another's"


def test_scattered_values_are_fetched_side_by_side(store, proxy):
    data, together = bytes(range(251)) * 12_000, threading.Barrier(4, timeout=30)
    for name in "ab":
        store.write_once(store / name, data)
    proxy.before = lambda request: request.headers["Range"].startswith("bytes=0-") or together.wait()
    spans = [Span(store / name, at, 10) for name in "ab" for at in (2_000_000, 5, 1_000_000)]
    assert read_spans(spans) == [data[span.offset :][:10] for span in spans]


def test_many_segments_and_entries_take_few_requests_and_damage_still_shows(store, proxy):
    cache, journal = Cache(store, store / f"cache/pictures/{KEY}"), MirroredJournal(store, store / "journal")

    def read():
        proxy.requests.clear()
        with store.remembering():
            found = cache.find(pa.array(map(str, range(12))))["sha1"]
            return len(found.drop_null()), [read_json(file)["number"] for file in journal.entries()]

    with store.remembering():  # The run that writes them has no need to fetch them, and must still bundle.
        for number in range(12):
            with cache.writer() as writer:
                writer.add(str(number), b"value")
            journal.append(encode_json({"number": number}), after=number)
        read()
    assert read() == (12, [*range(12)])
    assert len(proxy.requests) <= 5
    for bundle in stores.glob(store.root, "cache/bundles/*"):
        damage(bundle, "flipped")
    assert read() == (12, [*range(12)])
    damage(journal.entry(5), "flipped")
    with pytest.raises(Damaged, match="00000005"):
        read()
