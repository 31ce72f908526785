"""Runs converted models on the CPU, with OpenVINO."""

import functools
import io
import os
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from more_itertools import chunked

from imagepipeline.artifacts.classifier import INT8
from imagepipeline.read_ahead import read_ahead
from imagepipeline.runtime.feature_maps import Graph, after_feature_map, with_feature_map
from imagepipeline.runtime.libraries import openvino, openvino_core, openvino_has_threads
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.outputs import ARCHIVE_ERRORS, Output

INT8_GRAPH, INT8_WEIGHTS, INT8_PROBE = f"{INT8}/backbone.xml", f"{INT8}/backbone.bin", f"{INT8}/probe.npz"
_HEAD_BATCH = 32
_STREAMS_FOR_ONE_DECODER = 8
_first_use = threading.Lock()

Result = TypeVar("Result")


class _Engine:
    """A compiled graph and the threads that feed it. It works only in the process that made it."""

    def __init__(self, graph: Graph, streams: int) -> None:
        self.compiled, self.own = _compiled(graph, streams), threading.local()
        self.pool = ThreadPoolExecutor(streams if openvino_has_threads() else 1, "forward")


class _Engines:
    """Gives each process its own engine, so that a model still answers after a fork."""

    def __init__(self, graph: Graph, streams: int) -> None:
        self._graph, self._streams = graph, streams
        self._by_process = {os.getpid(): _Engine(graph, streams)}

    def current(self) -> _Engine:
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(
            process, _Engine(self._graph, self._streams)
        )


class Streams:
    """A graph that works on one picture on each core. That is as fast as batches, and needs no padding."""

    def __init__(self, graph: Graph, threads: int | None = None, precision: str = "float32") -> None:
        self._count = threads or usable_cores()
        self._engines = _Engines(with_batch(graph, 1), self._count)
        self.input_shape = tuple(graph.input().shape)[1:]
        self.runtime = f"OpenVINO in {precision}"
        self.decoders = 1 + self._count // _STREAMS_FOR_ONE_DECODER

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return self._streamed(self._output, inputs)

    def _streamed(
        self, work: Callable[[_Engine, np.ndarray], Result], inputs: Iterable[np.ndarray]
    ) -> Iterator[Result]:
        engine = self._engines.current()
        yield from read_ahead((engine.pool.submit(work, engine, each) for each in inputs), 4 * self._count)

    def _output(self, engine: _Engine, values: np.ndarray) -> np.ndarray:
        if not hasattr(engine.own, "request"):
            engine.own.request = engine.compiled.create_infer_request()
        return _infer(engine.own.request, values[None])[0]


class Backbone(Streams):
    """It can give its last feature map too, so that heat maps need no second copy of the network."""

    def __init__(self, graph: Graph, threads: int | None = None, precision: str = "float32") -> None:
        self._graph, self.feature_map = with_feature_map(with_batch(graph, 1))
        super().__init__(self._graph, threads, precision)

    def with_feature_maps(self, inputs: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def both(engine: _Engine, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._output(engine, values), engine.own.request.get_output_tensor(1).data[0].copy()

        return self._streamed(both, inputs)

    @functools.cached_property
    def rest(self) -> Streams:
        """Runs what lies between the feature map and the features."""
        return Streams(after_feature_map(self._graph), self._count)


class Batches:
    """A head, whose work is too small for a thread. Batches are padded, so a row's result is its own."""

    runtime, decoders = "OpenVINO in float32", 1

    def __init__(self, graph: Graph) -> None:
        self._engines = _Engines(with_batch(graph, _HEAD_BATCH), 1)

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        request = self._engines.current().compiled.create_infer_request()
        for rows in chunked(inputs, _HEAD_BATCH):
            yield from _infer(request, np.stack(rows + rows[:1] * (_HEAD_BATCH - len(rows))))[: len(rows)]


def read_graph(files: Output, *paths: str) -> Graph:
    """Reads an ONNX file, or a graph and its weights in OpenVINO's own format."""
    try:
        return openvino_core().read_model(*map(files.read_bytes, paths))
    except RuntimeError:
        raise Damaged.of(files.folder / paths[-1], "OpenVINO cannot read it") from None


def up_to_features(graph: Graph) -> Graph:
    """Returns the backbone of a graph that may have a head too."""
    return openvino().Model([_features_in(graph)], graph.get_parameters())


def from_features(graph: Graph) -> Graph:
    """Returns the head, as far as the probabilities. It takes over the nodes of `graph`."""
    ov, features = openvino(), _features_in(graph)
    start = ov.opset13.parameter([-1, features.partial_shape[1].get_length()], np.float32)
    for reader in features.get_target_inputs():
        reader.replace_source_output(start.output(0))
    return ov.Model(graph.get_results()[:1], [start])


def up_to_logits(head: Graph) -> Graph:
    """Returns a copy of a head without its activation."""
    copy = head.clone()
    last = [node for node in copy.get_ordered_ops() if node.get_type_name() in ("Softmax", "Sigmoid")][-1]
    return openvino().Model([last.input_value(0)], copy.get_parameters())


def _features_in(graph: Graph) -> Any:
    nodes = (node for node in graph.get_ops() if node.get_type_name() != "Result")
    return next(each for node in nodes for each in node.outputs() if "features" in each.names)


def int8_backbone(files: Output, threads: int | None = None) -> Backbone:
    """Returns the backbone once it has shown that this CPU computes it well. Older ones can overflow."""
    backbone = Backbone(read_graph(files, INT8_GRAPH, INT8_WEIGHTS), threads, "int8")
    try:
        probe = dict(np.load(io.BytesIO(files.read_bytes(INT8_PROBE))))
    except ARCHIVE_ERRORS:
        raise Damaged.of(files.folder / INT8_PROBE) from None
    if (found := distance(backbone(probe["pixels"]), probe["features"])) > probe["allowed"]:
        cpu = openvino_core().get_property("CPU", "FULL_DEVICE_NAME")
        raise UserError(
            f"In int8, the CPU of {platform.node()} ({cpu}) gives features that are {found:.3f} from "
            f"float32's by cosine distance, where this model allows {probe['allowed']:.3f}. Run it on a CPU "
            "with VNNI, or train with model.precision set to float32."
        )
    return backbone


def distance(features: Iterable[np.ndarray], expected: np.ndarray) -> float:
    """Returns the mean cosine distance between the rows."""
    found = np.stack(list(features))
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(np.nan_to_num(1 - (found * expected).sum(axis=1) / (lengths + 1e-20), nan=1).mean())


def with_batch(graph: Graph, size: int) -> Graph:
    graph.reshape([size, *(side.get_length() for side in graph.input().partial_shape[1:])])
    return graph


def _compiled(graph: Graph, streams: int) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # It would choose bfloat16 on CPUs that have that.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams,
        "ENABLE_CPU_PINNING": False,  # Two processes on one host would pin themselves to the same cores.
    }
    if openvino_has_threads():
        with _first_use:
            _warm_up()
    else:  # With no streams, the caller's thread does the work.
        settings |= {"NUM_STREAMS": 0, "INFERENCE_NUM_THREADS": 1}
    return openvino_core().compile_model(graph, "CPU", settings)


def _infer(request: Any, batch: np.ndarray) -> np.ndarray:
    return request.infer(batch.astype(np.float32), share_inputs=True, share_outputs=True)[0].copy()


@functools.cache
def _warm_up() -> None:
    """The first call sets up the bindings to NumPy. Two threads that make it together can deadlock."""
    ov = openvino()
    start = ov.opset13.parameter([1], np.float32)
    graph = ov.Model([ov.opset13.relu(start)], [start])
    compiled = openvino_core().compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": 1})
    _infer(compiled.create_infer_request(), np.zeros(1))
