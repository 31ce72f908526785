import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from imagepipeline.stages import run_stage
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.leases import hold
from tests.support import tiny
from tests.support.promoters import assert_loads, assert_whole


def files(project):
    return {path for path, _ in project.store.root.walk() if not path.startswith("leases/")}


def let_days_pass(project, days):
    for path in Path(project.store.root.path).rglob("*"):
        moment = path.stat().st_mtime - days * 86400
        os.utime(path, (moment, moment))


def kinds(paths):
    return {path.split("/")[0] for path in paths}


def test_nothing_younger_than_the_grace_period_goes(project):
    let_days_pass(project, 6)
    assert project.json("gc")["garbage"] == []


def test_a_dry_run_names_exactly_what_then_goes(project):
    let_days_pass(project, 8)
    before = files(project)
    planned = project.json("gc", "--dry-run")
    assert "Would free" in project.command("gc", "--dry-run")
    assert files(project) == before
    assert project.json("gc") == {**planned, "dry_run": False}
    named = tuple(each["path"] for each in planned["garbage"])
    assert files(project) == {path for path in before if not path.startswith(named)}
    assert {"runs", "datasets", "exports", "trainings", "evaluations"} <= kinds(before) - kinds(
        files(project)
    )


def test_a_version_survives_and_the_next_run_decodes_and_embeds_nothing(project):
    let_days_pass(project, 400)
    project.command("gc")
    assert_whole(project.registry)
    assert_loads(project.registry.current())
    assert project.json("models", "using", "red/000.jpg")
    result = project.json("run", project.job)
    assert result["work"] == {"downloaded": 0, "decoded": 0, "embedded": 0}
    assert result["verdict"]["outcome"] == "unchanged"


def test_cached_pictures_that_no_version_holds_go(project):
    before = {path for path in files(project) if path.startswith("cache/pictures/")}
    other = tiny.write_photos(project.folder / "other", numbers=range(500, 510))
    project.command("run", other, "--set", f"image.size={tiny.SIZE}", "--until", "preprocess")
    let_days_pass(project, 13)
    project.command("gc")
    assert {path for path in files(project) if path.startswith("cache/pictures/")} > before
    let_days_pass(project, 2)
    project.command("gc")
    assert {path for path in files(project) if path.startswith("cache/pictures/")} == before
    assert (project.store / "ledgers/other").exists()


def test_a_live_run_can_end_after_a_collection_with_no_grace(project):
    tiny.write_photos(project.photos, numbers=range(80, 85))
    run = project.evaluated()
    let_days_pass(project, 10)
    with project.store.attempt() as scratch:
        scratch.write_bytes(b"being written")
        assert project.json("gc", "--older-than", 0)["garbage"]
        assert scratch.exists()
    assert run_stage(run, "promote").summary["version"] == 2


def test_whoever_pins_during_a_collection_waits_for_its_end(project):
    run = project.evaluated()
    with ThreadPoolExecutor(2) as pool:
        with hold(project.store, "gc"):
            pins = len((run.folder / "pins").entries())
            first = pool.submit(run.pin, project.store / "datasets/another")
            while len((run.folder / "pins").entries()) == pins:
                time.sleep(0.01)
            second = pool.submit(run.pin, project.store / "datasets/another")
            for pinning in (first, second):
                with pytest.raises(TimeoutError):
                    pinning.result(0.2)
        assert first.result(60) == second.result(60)


def test_a_folder_that_is_no_store_is_left_alone(project, tmp_path):
    (tmp_path / "home/datasets/precious").mkdir(parents=True)
    project.store = type(project.store).at(tmp_path / "home")
    with pytest.raises(UserError, match="is not a store"):
        project.command("gc", "--older-than", 0)
    assert (tmp_path / "home/datasets/precious").exists()


def test_the_users_own_files_in_a_stores_folder_are_left_alone(project):
    theirs = ["datasets/photos/a.jpg", "checkpoints/mine.h5", "runs/last-year/notes/a.txt"]
    for folder in (
        "checkpoints",
        "datasets",
        "exports",
        "predictions",
        "runs/tiny",
        "registry/tiny/versions",
    ):
        theirs += [f"{folder}/{name}/model.pt" for name in (f"mine-{'ab' * 16}", "ab" * 20, "ab" * 12)]
    for path in theirs:
        (project.store / path).write_bytes(b"mine")
    let_days_pass(project, 400)
    assert project.json("gc")["garbage"]
    assert set(theirs) <= files(project)
