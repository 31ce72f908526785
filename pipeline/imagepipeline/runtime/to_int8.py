"""Quantizes a converted backbone with NNCF, and leaves a probe with which any CPU can check it."""

import io
import logging
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
from PIL import Image

from imagepipeline.artifacts.classifier import BACKBONE_ONNX, INT8
from imagepipeline.runtime import cpu
from imagepipeline.runtime.libraries import nncf, openvino
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.outputs import Output

_FARTHEST = 0.1
"""From float32's features, by cosine distance. Sound backbones stay below 0.03."""
_PROBES = 4

log = logging.getLogger(__name__)


def write_int8(converted: Output, pictures: Sequence[np.ndarray], folder: Location) -> None:
    graph = cpu.with_batch(cpu.read_graph(converted, BACKBONE_ONNX), 1)
    exact, some = cpu.Streams(graph), pictures[:16]
    wanted = np.stack(list(exact(some)))
    for in_float32 in dict.fromkeys([(), _narrowing_layers(graph)]):
        rough = cpu.Streams((quantized := _quantized(graph, pictures, in_float32)).clone())
        if (found := cpu.distance(rough(some), wanted)) <= _FARTHEST:
            break
    else:
        raise UserError(
            f"In int8 this backbone's features are {found:.2f} from float32's by cosine distance, and "
            f"{_FARTHEST} is the limit. Set model.precision to float32."
        )
    log.info("In int8 the features are %.3f from float32's by cosine distance", found)

    pixels = _clouds(pictures)
    features = np.stack(list(exact(pixels)))
    allowed = 2 * cpu.distance(rough(pixels), features) + 0.01
    np.savez(probe := io.BytesIO(), pixels=pixels, features=features, allowed=allowed)
    with folder.local_draft() as draft:
        (draft / INT8).mkdir()
        (draft / cpu.INT8_PROBE).write_bytes(probe.getvalue())
        openvino().save_model(quantized, draft / cpu.INT8_GRAPH, compress_to_fp16=False)


def _narrowing_layers(graph: cpu.Graph) -> tuple[str, ...]:
    """Returns the dense layers with fewer outputs than inputs, such as the second of a transformer's MLP.

    In a large transformer a few of their inputs are hundreds of times the rest, which eight bits cannot hold.
    """
    products = (node for node in graph.get_ordered_ops() if node.get_type_name() == "MatMul")
    return tuple(
        node.get_friendly_name()
        for node in products
        if len(node.get_input_shape(1)) == 2 and list(node.get_input_shape(0))[-1] > list(node.shape)[-1]
    )


def _quantized(graph: cpu.Graph, pictures: Sequence[np.ndarray], in_float32: Sequence[str]) -> cpu.Graph:
    (library := nncf()).disable_logging()
    attends = any(node.get_type_name() == "Softmax" for node in graph.get_ops())
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):  # It draws progress bars.
        return _in_another_thread(
            library.quantize,
            graph.clone(),
            library.Dataset([each[None].astype(np.float32) for each in pictures]),
            subset_size=len(pictures),
            model_type=library.ModelType.TRANSFORMER if attends else None,
            ignored_scope=library.IgnoredScope(names=list(in_float32)),
        )


def _in_another_thread(
    function: Callable[..., cpu.Graph], *arguments: object, **options: object
) -> cpu.Graph:
    """NNCF makes and frees cores of its own, which must not touch this thread. See `openvino_core`."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def _clouds(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Noise at every scale, as bright as these pictures. The probe is exported, so it holds none of them."""
    random, (height, width, channels) = np.random.default_rng(0), pictures[0].shape

    def plane() -> np.ndarray:
        grids = (random.normal(size=(side, side)).astype(np.float32) for side in (4, 8, 16, 32))
        return (
            np.sum([np.asarray(Image.fromarray(grid).resize((width, height))) for grid in grids], axis=0) / 2
        )

    noise = np.stack([np.dstack([plane() for _ in range(channels)]) for _ in range(_PROBES)])
    return (np.mean(pictures) + np.std(pictures) * noise).clip(0, 255).astype(np.uint8)
