"""The server changes versions under load, and keeps what it has when it cannot."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.serving import serving


@contextmanager
def under_load(server, file):
    """Gives a list that gains each answer. A request that fails, fails the test."""
    answers, done = [], threading.Event()

    def ask():
        while not done.wait(0.02):
            answers.append(server.predict(file.read_bytes()))

    with ThreadPoolExecutor(1) as client:
        asking = client.submit(ask)
        try:
            yield answers
            answers_so_far = len(answers)
            while len(answers) < answers_so_far + 2 and not asking.done():
                done.wait(0.02)
        finally:
            done.set()
        asking.result()


def test_it_follows_a_rollback_and_a_promotion_without_failing_a_request(trained, store, files, tmp_path):
    with serving(tmp_path, "tiny", "--store", store, "--poll-seconds=0.1") as server:
        server.predict()
        with under_load(server, files[0]) as answers:
            Registry(Store.at(store), "tiny").roll_back()
            server.wait_for("version", 1)
            assert imagepipeline.run(trained / "tiny.yaml", ["train.epochs=9"], store=store)["version"] == 3
            server.wait_for("version", 3)
    assert [number for number, _ in itertools.groupby(each["version"] for each in answers)][-2:] == [1, 3]
    expected = {number: imagepipeline.load("tiny", number, store).predict(files[0]) for number in (1, 2, 3)}
    assert expected[1] != expected[3]
    assert all(each["predictions"] == expected[each["version"]] for each in answers)


def test_it_keeps_its_version_while_the_store_is_away_or_the_new_one_is_damaged(store, files, tmp_path):
    registry = Registry(Store.at(store), "tiny")
    model = Path(registry.version(1).folder.path) / "head.onnx"
    with serving(tmp_path, "tiny", "--store", store, "--poll-seconds=0.1") as server:
        with under_load(server, files[0]) as answers:
            away = store.rename(tmp_path / "away")
            server.wait_for("stale", 1)
            Registry(Store.at(away), "tiny").roll_back()
            whole = (broken := away / model.relative_to(store)).read_bytes()
            broken.write_bytes(whole[:-100] + bytes(100))
            away.rename(store)
            while str(model) not in server.log.read_text():
                server.predict()
        assert {each["version"] for each in answers} == {2}
        model.write_bytes(whole)
        server.wait_for("version", 1)
        server.wait_for("stale", 0)


def test_it_follows_a_link_that_is_turned_to_another_export(trained, tmp_path):
    export = ("models", "export", "tiny", tmp_path / "first", "--version=1", "--store", trained / "store")
    tiny.imagepipeline(*export, check=True)
    (tmp_path / "live").symlink_to(trained / "exported")
    with serving(tmp_path, tmp_path / "live", "--poll-seconds=0.1") as server:
        (tmp_path / "next").symlink_to(tmp_path / "first")
        (tmp_path / "next").rename(tmp_path / "live")
        server.wait_for("version", 1)
