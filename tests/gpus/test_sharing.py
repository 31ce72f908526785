"""Which process gets which card."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch import Topology, devices, launch
from imagepipeline.launch.sharing import shared_out
from imagepipeline.runtime.hardware import devices_for
from imagepipeline.spec import Job, parse_job
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.sources.listing import Listing, table_of
from imagepipeline_data.storage.outputs import Output
from tests.support import cheap_tasks
from tests.support.gpus import stand_in_driver

WITH_MIG = """\
GPU 0: NVIDIA L4 (UUID: GPU-aaaa-1)
GPU 1: NVIDIA A100 (UUID: GPU-bbbb-1)
  MIG 3g.20gb     Device  0: (UUID: MIG-cccc-1)
  MIG 1g.5gb      Device  1: (UUID: MIG-dddd-1)
"""


@pytest.fixture
def task_on(store, tmp_path, monkeypatch):
    def task_on(cards, **cluster):
        monkeypatch.setenv("PATH", stand_in_driver(tmp_path / "bin", cards))
        monkeypatch.setenv("PYTHONPATH", cheap_tasks.__file__.rpartition("/")[0])
        job = Job.model_validate({"name": "cheap", "source": {"folder": "."}, "cluster": cluster})
        return cheap_tasks.task_of(
            Run.freeze(store, job, datetime.now(UTC), Listing(table_of([]))), "describe"
        )

    return task_on


def described(task):
    launch(task)
    processes = Output.open(task.output).summary["processes"]
    return [(each["environ"].get("CUDA_VISIBLE_DEVICES"), each["shares_gpus"]) for each in processes]


@pytest.mark.parametrize(
    ("cards", "expected"), [(4, [("0,1", False), ("2,3", False)]), (1, [(None, True), (None, True)])]
)
def test_workers_on_one_host_divide_its_cards_or_know_that_they_share_one(task_on, cards, expected):
    assert described(task_on(cards, worker={"instances": 1})) == expected


@pytest.mark.parametrize(
    ("seen", "shares"),
    [
        ("abc abc", "a b"),
        ("ab ab ab", "a b a"),
        ("abcd wxyz", "abcd wxyz"),
        ("abcd wxyz abcd", "ab wx cd"),
        ("ab  ab", "a  b"),
    ],
)
def test_every_process_gets_as_many_cards(seen, shares):
    assert shared_out(list(map(tuple, seen.split(" ")))) == list(map(tuple, shares.split(" ")))


def test_a_local_run_takes_a_card_that_no_other_has_or_waits_for_one(task_on):
    task, impatient = (task_on(2, chief={"gpus": 1}, wait_minutes=minutes) for minutes in (1, 1e-4))
    with ThreadPoolExecutor(1) as pool, devices.claimed_cards(1):
        with devices.claimed_cards(1):
            waiting = pool.submit(described, task)
            with pytest.raises(RetriableError, match=r"0 are free.*cluster\.wait_minutes"):
                launch(replace(impatient, output=task.output.parent / "other"))
            assert not waiting.done()
        assert waiting.result() == [("1", False)]


def test_both_makers_variables_name_the_same_cards_as_nvidia_smi_numbers_them():
    for variable in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        assert devices.visible_devices([1], {variable: "2,3"}) == {
            "CUDA_VISIBLE_DEVICES": "3",
            "HIP_VISIBLE_DEVICES": "3",
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }


@pytest.mark.parametrize(
    ("visible", "handles"),
    [
        (None, ["0", "MIG-cccc-1", "MIG-dddd-1"]),
        ("MIG-dddd-1", ["MIG-dddd-1"]),
        ("1, GPU-aa", ["MIG-cccc-1", "0"]),
        ("", []),
        ("-1", []),
    ],
)
def test_a_card_is_found_by_its_number_or_uuid_and_so_is_a_mig_slice(visible, handles, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path, WITH_MIG))
    environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    assert [card.handle for card in devices.driver_cards(environment)] == handles


def test_a_laptops_radeon_counts_only_under_rocm_or_when_asked_for(tmp_path, monkeypatch):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/gpu_id").write_text("4101\n")
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path / "bin", 0))
    monkeypatch.setattr(devices, "_AMD_NODES", tmp_path)
    monkeypatch.setitem(sys.modules, "imagepipeline.runtime.devices", None)  # It imports TensorFlow.
    job = parse_job({"source": {"synthetic": True}})
    assert devices_for(job, Topology(), is_converted=True)["device"] == "cpu"
    assert devices.offered_cards(is_asked_for=True)

    (tmp_path / "tensorflow_rocm-2.22.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert devices.offered_cards(is_asked_for=False)
