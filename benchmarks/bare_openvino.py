"""Prints OpenVINO's own pictures a second, on one tensor in memory, for the backbone of a store's "bench"."""

import sys
import time

import numpy as np

from imagepipeline.artifacts.classifier import INT8
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.inference.releases import Release
from imagepipeline.runtime import cpu
from imagepipeline.runtime.libraries import openvino

WINDOWS, SECONDS = 15, 1


def main(store: str) -> None:
    (files, name), ov = find_converted(Release.find("bench", None, store).classifier).backbone, openvino()
    paths = (cpu.INT8_GRAPH, cpu.INT8_WEIGHTS) if name == INT8 else (name,)
    graph = cpu.with_batch(cpu.read_graph(files, *paths), 1)
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    queue = ov.AsyncInferQueue(ov.Core().compile_model(graph, "CPU", settings))
    pixels = np.random.default_rng(0).uniform(0, 255, tuple(graph.input().shape)).astype(np.float32)

    def speed() -> float:
        started, count = time.monotonic(), 0
        while time.monotonic() - started < SECONDS:
            queue.start_async(pixels)
            count += 1
        queue.wait_all()
        return count / (time.monotonic() - started)

    # The median leaves out the windows in which this process was stopped for another's turn.
    print(np.median([speed() for _ in range(WINDOWS)]))


if __name__ == "__main__":
    main(sys.argv[1])
