"""Passes one tensor through the backbone of a store's "bench" so many times, and does nothing else.

It is compiled as ours is. A slower way to run it would be no limit.
"""

import sys

import numpy as np

from imagepipeline.artifacts.classifier import INT8
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.inference.releases import Release
from imagepipeline.runtime import cpu
from imagepipeline.runtime.libraries import openvino
from imagepipeline_data.cores import usable_cores


def main(store: str, count: str) -> None:
    files, name = find_converted(Release.find("bench", None, store).classifier).backbone
    paths = (cpu.INT8_GRAPH, cpu.INT8_WEIGHTS) if name == INT8 else (name,)
    graph = cpu.with_batch(cpu.read_graph(files, *paths), 1)
    queue = openvino().AsyncInferQueue(cpu._compiled(graph, usable_cores()), 2 * usable_cores())
    pixels = np.random.default_rng(0).uniform(0, 255, tuple(graph.input().shape)).astype(np.float32)
    for _ in range(int(count)):
        queue.start_async(pixels)
    queue.wait_all()


if __name__ == "__main__":
    main(*sys.argv[1:])
