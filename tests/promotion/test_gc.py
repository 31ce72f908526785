import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from imagepipeline.artifacts.pins import collecting
from imagepipeline.model.network import load_model
from imagepipeline.model.origins import find_origin
from imagepipeline.spec.load import load_job
from imagepipeline.spec.model import WarmStartSettings
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import read_json, write_json
from tests.support import stores, tiny
from tests.support.promoters import assert_loads, assert_whole

OTHER_RUN = "20200101T000000-00000000"
COLLECTING_SOURCE = """
from tests.support import damage, tiny


def pictures(params):
    assert damage.command("gc", "--store", params["store"]).code == 0
    yield tiny.picture("red", 0), "red"
"""


def files(project):
    return {path for path, _ in project.store.root.walk() if not path.startswith("leases/")}


@pytest.fixture
def let_days_pass(project, monkeypatch):
    return lambda days: stores.let_days_pass(project.store.root, days, monkeypatch)


def kinds(paths):
    return {path.split("/")[0] for path in paths}


def test_nothing_younger_than_the_grace_period_goes(project, let_days_pass):
    let_days_pass(6)
    assert project.json("gc")["garbage"] == []


def test_a_dry_run_names_exactly_what_then_goes(project, let_days_pass):
    let_days_pass(8)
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


def test_a_version_survives_and_the_next_run_decodes_and_embeds_nothing(project, let_days_pass):
    let_days_pass(400)
    project.command("gc")
    assert_whole(project.registry)
    assert_loads(project.registry.current())
    assert project.json("models", "using", "red/000.jpg")
    result = project.json("run", project.job)
    assert result["work"] == {"downloaded": 0, "decoded": 0, "embedded": 0}
    assert result["verdict"]["outcome"] == "unchanged"


def test_cached_pictures_that_no_version_holds_go(project, let_days_pass):
    before = {path for path in files(project) if path.startswith("cache/pictures/")}
    other = tiny.write_photos(project.folder / "other", numbers=range(500, 510))
    project.command("run", other, "--set", f"image.size={tiny.SIZE}", "--until", "preprocess")
    let_days_pass(13)
    project.command("gc")
    assert {path for path in files(project) if path.startswith("cache/pictures/")} > before
    let_days_pass(2)
    project.command("gc")
    assert {path for path in files(project) if path.startswith("cache/pictures/")} == before
    assert (project.store / "ledgers/other").exists()


def test_a_live_run_can_end_after_a_collection_with_no_grace(project, let_days_pass):
    tiny.write_photos(project.photos, numbers=range(80, 85))
    run = project.evaluated()
    let_days_pass(10)
    with project.store.attempt() as scratch:
        scratch.write_bytes(b"being written")
        assert project.json("gc", "--older-than", 0)["garbage"]
        assert scratch.exists()
    assert run_stage(run, "promote").summary["version"] == 2


def test_whoever_pins_during_a_collection_waits_for_its_end(project, caplog):
    caplog.set_level("INFO")
    run = project.evaluated()
    with ThreadPoolExecutor(2) as pool:
        with collecting(project.store):
            first = pool.submit(run.pin, project.store / "datasets/another")
            while "Waiting for" not in caplog.text:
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


def test_the_users_own_files_in_a_stores_folder_are_left_alone(project, let_days_pass):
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
    let_days_pass(400)
    assert project.json("gc")["garbage"]
    assert set(theirs) <= files(project)


def test_what_the_current_versions_job_names_is_spared(project, let_days_pass):
    first = project.file("runs/tiny/*")
    job = project.registry.current().facts.job
    job["model"]["warm_start"] = {"path": str(first)}
    job["source"]["corrections"] = [str(project.file("evaluations/*/metrics.json"))]
    summary = project.registry.current().folder / "summary.json"
    write_json(summary, read_json(summary) | {"job": job})
    let_days_pass(400)
    project.command("gc")
    assert load_model(find_origin(WarmStartSettings(path=str(first)), project.store).classifier).weights
    assert project.file("evaluations/*/metrics.json")


def test_the_secrets_of_a_version_that_is_being_packaged_are_spared(project):
    run, _ = ingest(load_job(str(project.job)), project.store)
    own, orphan = (project.store / f"secrets/tiny/{name}.json" for name in (run.folder.name, OTHER_RUN))
    for file in (own, orphan):
        file.write_bytes(b"{}")
    project.command("gc", "--older-than", 0)
    assert (own.exists(), orphan.exists()) == (True, False)


def test_an_old_download_is_spared_while_an_ingest_may_be_using_it(project, let_days_pass):
    downloads = Cache(project.store, project.store / "cache/downloads/web")
    with downloads.writer() as writer:
        writer.add("0" * 40, b"a picture that no run has listed yet")
    let_days_pass(400)
    (project.folder / "collecting.py").write_text(COLLECTING_SOURCE)
    source = "source={hook: 'collecting:pictures', folder: null}"
    job = load_job(str(project.job), [source, f"code=[{project.folder}/collecting.py]"])
    ingest(
        job.model_copy(update={"params": {"store": project.store.root.uri}}), project.store, labelled=False
    )
    assert not list((project.store / "datasets").walk()) and downloads.segments()
    project.command("gc")
    assert not downloads.segments()


def test_verify_checks_the_record_of_a_comparison(project):
    (project.file("runs/tiny/*") / "compare.json").write_bytes(b"")
    assert "compare.json is damaged" in project.attempt("verify").stdout
