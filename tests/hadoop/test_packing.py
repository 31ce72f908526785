import json
import os
import shutil
import subprocess
import sys
import tarfile
from datetime import UTC, datetime
from importlib import metadata

import pytest

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.yarn.dask import require_dask
from imagepipeline.launch.yarn.environments import PREPROCESSING, TRAINING
from imagepipeline.launch.yarn.packing import installed_closure, pack, packing_key
from imagepipeline.launch.yarn.services import pack_code
from imagepipeline.spec import parse_job
from imagepipeline_data.errors import UserError


def names(*requirements):
    return {each.name.lower().replace("_", "-") for each in installed_closure(requirements)}


def test_each_stage_gets_its_own_packages_and_never_our_code():
    heavy = {"apache-airflow-core", "apache-beam", "distributed", "imagepipeline", "tensorflow", "tf-yarn"}
    assert names(*TRAINING) & heavy == {"tensorflow"}
    assert names(*PREPROCESSING) & heavy == {"apache-beam", "distributed"}


def test_the_key_follows_the_dependencies_alone():
    assert packing_key(installed_closure(["rich"])) == packing_key(installed_closure(["pygments", "rich"]))
    assert packing_key(installed_closure(["rich"])) != packing_key(installed_closure(["rich", "tenacity"]))


def test_a_bare_interpreter_imports_from_the_archive_without_compiling(tmp_path):
    with (tmp_path / "packed.tar").open("wb") as stream:
        pack(installed_closure(["jinja2"]), stream)
    shutil.unpack_archive(tmp_path / "packed.tar", tmp_path)
    command = [sys.executable, "-S", "-v", "-c", "import jinja2, markupsafe._speedups"]
    result = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert result.returncode == 0
    assert f"code object from '{tmp_path}/jinja2/__pycache__/" in result.stderr
    assert f"code object from {tmp_path}" not in result.stderr


@pytest.mark.parametrize(("package", "cause"), [("no-such-package", "is not installed"), ("a b", "NAME")])
def test_a_package_that_cannot_be_found_is_named(package, cause):
    with pytest.raises(UserError, match=cause):
        installed_closure([package])


def test_an_editable_package_is_refused_rather_than_packed_as_a_link(tmp_path):
    (tmp_path / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "RECORD").write_text(f"{tmp_path.name}/RECORD,,\n")
    (tmp_path / "direct_url.json").write_text(json.dumps({"dir_info": {"editable": True}}))
    with (
        (tmp_path / "packed.tar").open("wb") as stream,
        pytest.raises(UserError, match="mine cannot be packed"),
    ):
        pack([metadata.PathDistribution(tmp_path)], stream)


def test_our_code_and_the_jobs_travel_together(store, tmp_path):
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/losses.py").touch()
    job = parse_job({"source": {"synthetic": True}, "code": [str(tmp_path / "hooks")]})
    with tarfile.open(pack_code(Run(store, store.root, job, datetime.now(UTC), (), {}), tmp_path)) as archive:
        shipped = archive.getnames()
    assert {name.partition("/")[0] for name in shipped} == {"hooks", "imagepipeline", "imagepipeline_data"}
    assert {"hooks/losses.py", "imagepipeline/launch/worker.py"} <= set(shipped)


def test_a_dask_that_tf_yarn_has_overwritten_is_named_with_the_cure(tmp_path, monkeypatch):
    require_dask()  # `make setup` has fixed this one.
    (tmp_path / "distributed").mkdir()
    (tmp_path / "distributed/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "distributed", raising=False)
    with pytest.raises(UserError, match="--force-reinstall --no-deps distributed=="):
        require_dask()
