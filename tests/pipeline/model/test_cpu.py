"""OpenVINO's traps lie in the first use by a process, so each test starts its own."""

import subprocess
import sys

import pytest

PREPARE = """
import gc, signal, sys
import numpy as np
from imagepipeline.runtime.cpu import Streams
from imagepipeline.runtime.libraries import openvino

def graph():
    start = openvino().opset13.parameter([-1, 4], np.float32)
    return openvino().Model([openvino().opset13.relu(start)], [start])
"""


def printed_by(script):
    return subprocess.check_output([sys.executable, "-c", PREPARE + script], text=True, timeout=60).strip()


@pytest.mark.parametrize("attempt", range(3))
def test_streams_that_start_together_do_not_deadlock(attempt):
    script = """
streams = Streams(graph(), 8)
sys.setswitchinterval(1e-6)
print(len(list(streams(np.ones((64, 4))))))
"""
    assert printed_by(script) == "64"


def test_ctrl_c_still_works_after_models_have_come_and_gone():
    script = """
first, second = Streams(graph()), Streams(graph())
del first, second
gc.collect()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert printed_by(script) == "interrupted"


def test_a_forked_process_runs_old_and_new_models_and_ends():
    script = """
import os
def total(streams):
    return int(sum(map(np.sum, streams(np.ones((16, 4))))))

kept, freed = Streams(graph(), 2), Streams(graph(), 2)
total(kept), total(freed)
del freed  # OpenVINO keeps its threads for the next model.
gc.collect()
if not os.fork():
    signal.alarm(50)
    print(total(kept), total(Streams(graph(), 2)), flush=True)
    sys.exit()
print(os.wait()[1], total(kept))
"""
    assert printed_by(script).split() == ["64", "64", "0", "64"]
