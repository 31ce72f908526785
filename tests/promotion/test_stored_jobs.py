"""Jobs as runs and versions keep them."""

import itertools
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from imagepipeline.artifacts.old_formats import upgrade
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import read_json, write_json
from tests.support.release import SECRET, readable_files_with


def test_secrets_reach_the_stages_and_no_file_that_others_can_read(project, tmp_path):
    result = project.run(
        "train.epochs=7", f"cluster.worker.env.TOKEN={SECRET}", f"params.db.password={SECRET}"
    )
    assert Run.open(result["run"]).job.cluster.worker.env == {"TOKEN": SECRET}
    assert project.registry.current().job_with_secrets().cluster.worker.env == {"TOKEN": SECRET}
    for job in (Run.open(result["run"]).job, project.registry.current().job_with_secrets()):
        assert job.params == {"db": {"password": SECRET}}
    project.command("models", "export", "tiny", project.folder / "exported", "--with-records")
    assert readable_files_with(SECRET, project.folder) == []
    assert stat.S_IMODE(Path(project.file("secrets/tiny/*").path).stat().st_mode) == 0o600
    shown = project.json("models", "show", "tiny")["job"]
    assert (shown["cluster"]["worker"]["env"], shown["params"]) == ({"TOKEN": "(secret)"}, {"db": "(secret)"})


def as_from_another_release(folder, **given):
    """Adds a setting that this release lacks, and a value that it refuses."""
    file = Location.parse(f"{folder}/summary.json")
    summary = read_json(file)
    summary["job"]["train"] |= {"label_smoothing_v2": 0.1, "schedule": "one_cycle"}
    write_json(file, summary | given)


def test_a_version_outlives_a_change_of_settings(project):
    as_from_another_release(project.version_folder(1))
    assert project.json("models", "show", "tiny")["job"]["train"]["epochs"] == 6
    assert project.run("train.epochs=7")["version"] == 2


def test_a_run_resumes_unless_it_was_given_a_setting_that_is_gone(project):
    run = project.evaluated("train.epochs=7").folder.uri
    as_from_another_release(run)
    assert Run.open(run).job.train.epochs == 7
    as_from_another_release(run, given=[["train", "label_smoothing_v2"]])
    with pytest.raises(UserError, match=r"cannot use its train\.label_smoothing_v2"):
        Run.open(run)


@pytest.fixture
def exposed(project):
    """The folders of a run and a version, with `params` in the clear as an older release left them."""
    folders = [project.file(each) for each in ("runs/tiny/*", "registry/tiny/versions/*")]
    for folder in folders:
        summary = read_json(folder / "summary.json")
        summary["job"]["params"] = {"password": SECRET}
        write_json(folder / "summary.json", summary)
    project.file("cache/upgraded.json").remove()
    return folders


def assert_protected(project, run):
    assert readable_files_with(SECRET, project.folder) == []
    for job in (Run.open(run.uri).job, project.registry.current().job_with_secrets()):
        assert job.params == {"password": SECRET}
    assert project.json("verify")["ok"]


@pytest.mark.parametrize("writes", range(4))
def test_an_upgrade_that_was_cut_short_loses_no_secret_and_the_next_write_ends_it(
    project, exposed, writes, monkeypatch
):
    def replace(*arguments, **options):
        if next(calls) == writes:
            raise SystemExit
        really_replace(*arguments, **options)

    calls, really_replace = itertools.count(), Store.replace
    monkeypatch.setattr(Store, "replace", replace)
    with pytest.raises(SystemExit):
        upgrade(project.store)
    assert Run.open(exposed[0].uri).job.params == {"password": SECRET}
    project.command("gc")
    assert_protected(project, exposed[0])


def test_upgrades_may_race_and_a_later_one_lists_no_folder(project, exposed, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(upgrade, [project.store] * 4))
    assert_protected(project, exposed[0])
    monkeypatch.setattr(Location, "entries", pytest.fail)
    upgrade(project.store)
