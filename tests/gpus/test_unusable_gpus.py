"""A host whose driver shows a card, and whose TensorFlow cannot use it."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from imagepipeline.launch import devices
from imagepipeline.launch.yarn.environments import training_needs
from imagepipeline.launch.yarn.packing import installed_closure
from imagepipeline.spec import parse_job
from imagepipeline_data.errors import RetriableError, UserError
from tests.support import tiny
from tests.support.gpus import stand_in_driver

AFTER_EXPORT = """
import os, sys, imagepipeline
imagepipeline.run(sys.argv[1], store=sys.argv[2], until="export")
assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
"""


@pytest.fixture
def with_a_card(tmp_path, store):
    environment = os.environ | {"PATH": stand_in_driver(tmp_path / "bin", 1)}
    return lambda *arguments: tiny.imagepipeline(*arguments, "--store", store.root, env=environment)


def test_a_run_warns_with_tensorflows_reason_or_fails_if_it_asked_for_the_gpu(with_a_card, tmp_path):
    run = ("run", tiny.write_job(tmp_path), "--until", "train")
    refused = with_a_card(*run, "--set", "cluster.chief.gpus=1")
    assert refused.returncode == 2
    assert re.search(
        r"gpus is 1, but chief-0 sees no GPU. The driver shows NVIDIA A100.*TensorFlow says: \w",
        refused.stderr,
    )
    done = with_a_card(*run)
    assert re.search(r"WARNING: chief-0 works on the CPU.*TensorFlow says: .*(cuda|CUDA|cuInit)", done.stderr)
    assert "Trained on     1 x CPU" in done.stdout


def test_doctor_warns_or_fails_before_any_work(with_a_card):
    def gpu_check(*options):
        done = with_a_card("doctor", "--json", *options)
        [check] = [each for each in json.loads(done.stdout)["checks"] if each["check"] == "gpu"]
        return done.returncode, check["warning"], "which TensorFlow cannot use" in check["detail"]

    assert gpu_check() == (0, True, True)
    assert gpu_check("--set", "train.device=cpu") == (0, False, False)
    assert gpu_check("--set", "train.device=gpu") == gpu_check("--gpu") == (2, False, True)


def test_the_python_apis_export_would_take_only_the_memory_that_it_needs(tmp_path, store):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_FORCE")}
    subprocess.run(
        [sys.executable, "-c", AFTER_EXPORT, tiny.write_job(tmp_path), store.root.uri],
        env=environment,
        check=True,
    )


def test_a_role_with_gpus_gets_cuda_in_its_packed_environment_and_no_other_does(tmp_path, monkeypatch):
    def packed(role, device="auto", **settings):
        cluster = {"worker": {"instances": 1, "gpus": 1}, **settings}
        job = parse_job({"source": {"synthetic": True}, "cluster": cluster, "train": {"device": device}})
        _, requirements = training_needs(job, role)
        return {each.name for each in installed_closure(requirements)}

    if not any(metadata.distributions(name="nvidia-cudnn-cu12")):
        with pytest.raises(UserError, match=r"cluster\.worker\.gpus needs CUDA.*`gpu` extra"):
            packed("worker")
        for name in (
            Requirement(each).name for each in metadata.requires("tensorflow") if "and-cuda" in each
        ):
            (folder := tmp_path / f"{name.replace('-', '_')}-12.dist-info").mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: 12\n")
        monkeypatch.syspath_prepend(tmp_path)
    assert "nvidia-cudnn-cu12" in packed("worker") - packed("chief")
    assert packed("worker", gpu_environment={"cuda": False}) == packed("chief")
    assert packed("chief", "gpu") == packed("worker") and "nvidia-nvshmem-cu12" not in packed("worker")


@pytest.mark.parametrize("cards", [0, 2])
def test_make_run_installs_cuda_only_beside_a_card(cards, tmp_path, pytestconfig):
    environment = {"PATH": stand_in_driver(tmp_path / "bin", cards)}
    planned = subprocess.check_output(
        ["make", "--dry-run", "--always-make", "run"], cwd=pytestconfig.rootpath, env=environment, text=True
    )
    assert ("--extra gpu" in planned) == bool(cards)
    assert "nvidia-cudnn-cu12==9.10." in (pytestconfig.rootpath / "requirements.lock").read_text()


@pytest.mark.parametrize("maker", ["NVIDIA", "AMD"])
def test_claims_on_one_host_never_share_a_card(maker, tmp_path, monkeypatch):
    if maker == "NVIDIA":
        monkeypatch.setenv("PATH", stand_in_driver(tmp_path / "bin", 3))
    for node, identity in enumerate([0, 4101, 4102, 4103]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/gpu_id").write_text(f"{identity}\n")
    monkeypatch.setattr(devices, "_AMD_NODES", tmp_path)
    monkeypatch.setattr(devices, "_RELEASE_SECONDS", 0)
    with (
        devices.claimed_cards(1) as first,
        devices.claimed_cards(2) as second,
        devices.claimed_cards(0) as none,
    ):
        assert [each["HIP_VISIBLE_DEVICES"] for each in (first, second, none)] == ["0", "1,2", ""]
        with pytest.raises(RetriableError, match="has 3 GPUs, of which 0 are free"), devices.claimed_cards(1):
            pass
    with devices.claimed_cards(3) as everything:
        assert everything["CUDA_VISIBLE_DEVICES"] == "0,1,2"
