"""Cards that TensorFlow lists, and may or may not be able to compute on."""

import logging
import subprocess
import sys

import pytest

from imagepipeline import doctor
from imagepipeline.cli.run import show
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.runtime import gpu_probe
from imagepipeline.runtime.devices import claim_devices
from imagepipeline.runtime.hardware import needs_own_process
from imagepipeline.spec import parse_job
from imagepipeline.stages import result_of
from imagepipeline.training import peaks
from imagepipeline_data.errors import UserError
from tests.support import tiny
from tests.support.gpus import card, stand_in_tensorflow
from tests.support.training import SOLVED, Trained, Workshop

THE_CHECK_ON_THE_CPU = """
import sys, time, tensorflow as tf
from imagepipeline.runtime import convolution_check
convolve = tf.nn.conv2d
tf.nn.conv2d = lambda *arguments: {}
convolution_check.main("CPU", *sys.argv[1:])
"""
EXPORT_BESIDE_A_CARD = """
import sys, pytest, imagepipeline, tensorflow as tf
from imagepipeline.runtime.hardware import needs_own_process
from imagepipeline.spec import parse_job
from imagepipeline.startup import tune_process
from tests.support import gpus
gpus.stand_in_tensorflow(pytest.MonkeyPatch(), gpus.card("A100"))
for prepare, store in ((lambda: None, "api"), (tune_process, "ours")):
    prepare()
    imagepipeline.run(sys.argv[1], store=sys.argv[2] + store, until="export")
    job = parse_job({"source": {"synthetic": True}})
    print(len(tf.config.get_visible_devices("GPU")), needs_own_process(job))
"""
A100 = card("A100")
NEWEST = card("RTX 5090", (12, 0), "CUDA_ERROR_INVALID_PTX")


def job(**train):
    return parse_job({"source": {"synthetic": True}, "train": train})


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("probe"))


@pytest.mark.parametrize(
    ("convolution", "seconds", "failure"),
    [
        ("convolve(*arguments)", 120, None),
        ("convolve(*arguments) * 2", 120, "a gradient that should be 256 is 512"),
        ("time.sleep(600)", 1, "no result in 1 s"),
    ],
)
def test_the_probe_runs_a_real_convolution(convolution, seconds, failure, monkeypatch):
    monkeypatch.setattr(
        gpu_probe, "_COMMAND", (sys.executable, "-c", THE_CHECK_ON_THE_CPU.format(convolution))
    )
    monkeypatch.setattr(gpu_probe, "_SECONDS", seconds)
    usable, failures, _ = gpu_probe.probe()
    assert (usable, [failure in each for each in failures]) == (((), [True]) if failure else ((0,), []))


def test_auto_goes_on_with_the_cpu_and_says_why_where_gpu_fails(monkeypatch, caplog):
    stand_in_tensorflow(monkeypatch, NEWEST)
    why = "failed on RTX 5090 (CUDA_ERROR_INVALID_PTX). It has compute capability 12.0"
    for _stage in ("train", "evaluate"):
        caplog.clear()
        assert claim_devices(job(), Topology())["device"] == "cpu"
        assert "works on the CPU, and NOT ON ITS GPU" in caplog.text and why in caplog.text
    with pytest.raises(UserError, match=r"train\.device is gpu.*RTX 5090"):
        claim_devices(job(device="gpu"), Topology())
    [finding] = doctor.examine_gpus()
    assert not finding.ok and why in finding.detail


def test_a_card_that_crashes_tensorflow_does_not_cost_the_others(monkeypatch, caplog):
    stand_in_tensorflow(monkeypatch, card("V100", (7, 0), "crash"), A100)
    assert claim_devices(job(), Topology())["gpus"] == ["A100"]
    assert "only some of its GPUs" in caplog.text and "V100 (a crash with SIGABRT" in caplog.text


def test_a_process_that_opened_a_bad_card_leaves_the_work_to_a_new_one(monkeypatch):
    import tensorflow as tf

    tf.zeros(1)
    for cards, expected in (([], False), ([A100], False), ([A100, NEWEST], True)):
        stand_in_tensorflow(monkeypatch, *cards)
        assert needs_own_process(job()) == expected


def test_our_own_export_hides_the_cards_and_a_callers_does_not(tmp_path, pytestconfig):
    arguments = [tiny.write_job(tmp_path), f"{tmp_path}/store-"]
    printed = subprocess.check_output(
        [sys.executable, "-c", EXPORT_BESIDE_A_CARD, *arguments], cwd=pytestconfig.rootpath, text=True
    )
    assert printed.splitlines() == ["1 False", "0 True"]


@pytest.mark.parametrize("settings", [{"job": SOLVED}, {"model": "plain", "mixed_precision": False}])
def test_the_log_and_the_result_give_the_peak_memory(settings, workshop, monkeypatch, caplog, capsys):
    run = workshop.prepare(**settings)
    stand_in_tensorflow(monkeypatch, A100)
    with caplog.at_level(logging.INFO, "imagepipeline"):
        trained = Trained.of(run)
    assert trained.summary["devices"]["chief-0"]["peak_mib"] == [1024]
    assert "chief-0 used at most 1,024 MiB on A100" in caplog.text
    show(result_of(run, trained.outcome), as_json=False)
    assert "at most 1,024 MiB" in capsys.readouterr().out


def test_the_chief_has_each_workers_last_peaks_and_does_not_wait_for_a_lost_one(workshop, monkeypatch):
    task = LaunchSpec("train", "", workshop.prepare(), workshop.store / "output")
    stand_in_tensorflow(monkeypatch, A100, A100)
    monkeypatch.setattr(peaks, "_PATIENCE_SECONDS", 0)
    devices = {"gpus": ["A100", "A100"]}
    after_embedding = dict.fromkeys(("chief-0", "worker-0", "worker-1"), devices | {"peak_mib": [5, 5]})
    peaks.Peaks(task, Topology("worker", 0), devices).post()
    found = peaks.Peaks(task, Topology(), devices).added_to(after_embedding, workers_trained=True)
    assert [each.get("peak_mib") for each in found.values()] == [[1024, 2048], [1024, 2048], None]
