"""Turns Keras models into ONNX, and checks that the result computes the same."""

import functools
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tfonnx

from imagepipeline.artifacts.conversions import NotConvertible
from imagepipeline.artifacts.novelty import Novelty
from imagepipeline.runtime.cpu import Streams
from imagepipeline.runtime.graphs import OPSET
from imagepipeline.runtime.grouped import without_grouped_convolutions
from imagepipeline.runtime.libraries import onnxruntime, openvino_core
from imagepipeline_data.errors import RetriableError

_LARGE_WEIGHT = 4096
"""tf2onnx copies its constants again and again. So larger weights are inputs until it has finished."""
_TOLERANCE = 1e-3
_NOVELTY_TOLERANCE = 0.05
"""A novelty is a rank, which rounding moves by whole steps."""

Function = Callable[[Any], Any]


def backbone_to_onnx(backbone: keras.Model) -> bytes:
    sample = np.random.default_rng(0).uniform(0, 255, (2, *backbone.input_shape[1:]))
    return _converted(backbone, backbone.weights, sample, "pixels", "features")


def head_to_onnx(head: keras.Model) -> bytes:
    sample = np.random.default_rng(0).random((2, head.inputs[0].shape[-1]))
    return _converted(head, head.weights, sample, "features", "probabilities")


def novelty_to_onnx(novelty: Novelty) -> bytes:
    sample = np.random.default_rng(0).random((2, len(novelty.centre)))
    ranks = functools.partial(novelty, ops=keras.ops)
    return _converted(ranks, [], sample, "features", "novelty", _NOVELTY_TOLERANCE)


def _converted(
    model: Function,
    weights: Sequence[keras.Variable],
    sample: np.ndarray,
    source: str,
    target: str,
    slack: float = 0,
) -> bytes:
    sample = sample.astype(np.float32)
    expected = np.asarray(model(sample), np.float32)
    with refusing_what_fails():
        traced = _traced(model, weights, sample.shape[1:], source, target)
    data = _simplified(traced, expected.shape[1:])
    with refusing_what_fails():
        found = np.stack(list(Streams(openvino_core().read_model(data))(sample)))
    if not (gap := np.abs(found - expected).max()) <= _TOLERANCE * np.abs(expected).max() + slack:
        raise NotConvertible(f"its {target} would differ from TensorFlow's by {gap:.2g}")
    return data


@contextmanager
def refusing_what_fails() -> Iterator[None]:
    """Surrounds work in memory, which fails the same way each time unless memory runs out."""
    try:
        yield
    except (MemoryError, OSError, tf.errors.ResourceExhaustedError):
        raise  # Transient errors must not be cached as a refusal.
    except Exception as error:  # Each of the three libraries has errors of its own.
        message = " ".join(str(error).split())
        if re.search("bad_alloc|(failed to|cannot) allocate|temporarily unavailable", message, re.IGNORECASE):
            raise MemoryError(message) from error
        raise NotConvertible(message[:300] or type(error).__name__) from error


def _traced(
    model: Function, weights: Sequence[keras.Variable], shape: tuple[int, ...], source: str, target: str
) -> onnx.ModelProto:
    large = [weight for weight in weights if np.prod(weight.shape) > _LARGE_WEIGHT]
    small = [weight for weight in weights if np.prod(weight.shape) <= _LARGE_WEIGHT]
    constants = [weight.numpy() for weight in small]

    def compute(batch: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
        state = zip([*large, *small], [*values, *map(tf.constant, constants)], strict=True)
        with keras.StatelessScope(list(state)):
            return tf.cast(model(batch), tf.float32)

    specs = [tf.TensorSpec([None, *shape]), *(tf.TensorSpec(each.shape, each.dtype) for each in large)]
    with _in_forms_that_runtimes_fuse(), without_grouped_convolutions():
        graph = tf.function(compute, autograph=False).get_concrete_function(*specs).graph
    first, *others = (tensor.name for tensor in graph.inputs)
    last = graph.outputs[0].name
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    convert = functools.partial(
        tfonnx.process_tf_graph,
        graph,
        opset=OPSET,
        input_names=[first, *others],
        output_names=[last],
        tensors_to_rename={first: source, last: target},
    )
    try:
        result = optimizer.optimize_graph(convert(), catch_errors=False).make_model("")
    except Exception:  # noqa: BLE001  To skip a pass that fails, it copies the graph before each one.
        result = optimizer.optimize_graph(convert()).make_model("")
    values = dict(zip(others, [*large, *graph.external_captures], strict=True))
    for each in [each for each in result.graph.input if each.name != source]:
        result.graph.input.remove(each)
        result.graph.initializer.append(onnx.numpy_helper.from_array(values[each.name].numpy(), each.name))
    return result


def _simplified(model: onnx.ModelProto, shape: tuple[int, ...]) -> bytes:
    """Folds constants and batch normalisation, with ONNX's standard operators alone."""
    runtime, data = onnxruntime(), model.SerializeToString()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        options.optimized_model_filepath = str(file := Path(scratch) / "simplified.onnx")
        try:
            runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
            model = onnx.load(file)
        except Exception as error:  # It reports a failed write in the same types as a bad graph.
            options.optimized_model_filepath = ""
            with refusing_what_fails():
                runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
            raise RetriableError(
                f"The converted model could not be written in {Path(scratch).parent}, whose disk is probably "
                f"full. It needs {len(data) / 1e6:,.1f} MB: free some space, or set TMPDIR."
            ) from error
    model.ClearField("opset_import")
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    model.graph.ClearField("value_info")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "pictures"
    model.graph.output[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["pictures", *shape])
    )
    return model.SerializeToString()


@contextmanager
def _in_forms_that_runtimes_fuse() -> Iterator[None]:
    """tf2onnx 1.17 lacks the `Erfc` of TensorFlow's GELU, and no runtime knows Keras 3.15's layer norm."""
    gelu, normalise = tf.nn.gelu, keras.layers.LayerNormalization.call

    def gelu_by_erf(features: tf.Tensor, approximate: bool = False) -> tf.Tensor:
        return gelu(features, True) if approximate else features * (tf.math.erf(features / 2**0.5) + 1) * 0.5

    def plain_norm(layer: keras.layers.LayerNormalization, inputs: tf.Tensor) -> tf.Tensor:
        is_plain = not layer.rms_scaling and layer.center and layer.scale
        if not is_plain or list(layer.axis) not in ([-1], [len(inputs.shape) - 1]):
            return normalise(layer, inputs)
        centred = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
        deviation = tf.sqrt(tf.reduce_mean(tf.pow(centred, 2.0), -1, keepdims=True) + layer.epsilon)
        return centred / deviation * layer.gamma + layer.beta

    with (
        patch.object(tf.nn, "gelu", gelu_by_erf),
        patch.object(keras.layers.LayerNormalization, "call", plain_norm),
    ):
        yield
