"""Turns the OpenVINO graph of an int8 backbone into the same network in standard ONNX.

Weights and activations are unsigned there. On CPUs without VNNI, ONNX Runtime's products of unsigned and
signed bytes overflow, and those of two unsigned ones do not.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from imagepipeline.artifacts.conversions import NotConvertible
from imagepipeline.runtime.cpu import Graph
from imagepipeline.runtime.libraries import openvino

_OPSET, _IR_VERSION = 18, 8

Node = Any
"""An `openvino.Node`."""
Value = Any
"""An array if it is the same for all pictures, and otherwise the name of an ONNX tensor."""


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output."""
        names, output = [self._name(each) for each in inputs], f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def int64(self, value: Value) -> Value:
        """ONNX takes axes and sizes only as a vector of this type."""
        if isinstance(value, str):
            return self("Cast", value, to=TensorProto.INT64)
        return np.array(value, np.int64, ndmin=1)


def int8_to_onnx(graph: Graph) -> bytes:
    """Returns a model from `pixels` to `features`, for any number of pictures."""
    picture, features = (["pictures", *list(end.shape)[1:]] for end in (graph.input(), graph.output()))
    graph, write = graph.clone(), _Writer()
    graph.reshape([-1, *picture[1:]])
    values: dict[Any, Value] = {}
    for node in graph.get_ordered_ops():
        found = _translated(write, node, [values[each] for each in node.input_values()])
        values.update(zip(node.outputs(), found if isinstance(found, list) else [found], strict=False))
    write.nodes.append(helper.make_node("Identity", [values[graph.output()]], ["features"]))
    body = helper.make_graph(
        write.nodes,
        "backbone",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, picture)],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, features)],
        write.constants,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()


def _translated(write: _Writer, node: Node, inputs: list[Value]) -> Value | list[Value]:
    """Returns the node's outputs. What no picture changes is computed now, but weights stay in bytes."""
    kind = node.get_type_name()
    if kind == "Constant":
        return node.data
    if kind == "ShapeOf" and node.get_input_partial_shape(0).is_static:
        return np.array(list(node.get_input_shape(0)), node.get_element_type().to_dtype())
    if inputs and kind != "FakeQuantize" and not any(isinstance(each, str) for each in inputs):
        if kind == "Multiply" and _is_widened_int8(node.input_value(0).get_node()):
            return _weights(write, *inputs)
        if folded := _evaluated(node, inputs):
            return folded
    if kind in _RENAMED:
        return write(_RENAMED[kind], *inputs)
    if kind not in _REWRITTEN:
        raise NotConvertible(f"OpenVINO's operation {kind} has no translation to ONNX")
    return _REWRITTEN[kind](write, node, *inputs)


def _evaluated(node: Node, inputs: list[np.ndarray]) -> list[np.ndarray]:
    tensor = openvino().Tensor
    outputs = [tensor(each.element_type, [0]) for each in node.outputs()]
    done = node.evaluate(outputs, [tensor(np.array(each, order="C")) for each in inputs])
    return [each.data.copy() for each in outputs] if done else []


def _is_widened_int8(node: Node) -> bool:
    return node.get_type_name() == "Convert" and node.get_input_element_type(0).to_dtype() == np.int8


def _weights(write: _Writer, signed: np.ndarray, scale: np.ndarray) -> str:
    """Returns `signed * scale`, stored in a byte for each weight."""
    axes = [axis for axis, size in enumerate(scale.shape, signed.ndim - scale.ndim) if size > 1]
    if len(axes) > 1:  # As NNCF scales depthwise kernels. DequantizeLinear takes one axis.
        return write("Mul", _weights(write, signed, np.ones((), np.float32)), scale)
    grid = scale.squeeze(), np.full_like(scale.squeeze(), 128, np.uint8)
    return write("DequantizeLinear", (signed + 128).astype(np.uint8), *grid, axis=min(axes, default=None))


def _fake_quantize(write: _Writer, node: Node, x: Value, *limits: np.ndarray) -> str:
    """Rounds to evenly spaced levels from `low` to `high`, and maps those onto `first` to `last`."""
    (low, high, first, last), steps = limits, np.float32(node.get_attributes()["levels"] - 1)
    step = np.where(high > low, high - low, 1) / steps
    zero = np.round(-low / step).clip(0, steps)
    if np.allclose(zero, -low / step, rtol=0, atol=1e-3) and np.array_equal([low, high], [first, last]):
        if not isinstance(x, str) and np.all((zero <= 128) & (steps - zero <= 127)):
            return _weights(write, np.round(x.clip(low, high) / step), step)
        # ONNX Runtime 1.32 fuses a pair with a scale for each channel into operators that refuse it.
        if steps == 255 and step.size == 1:
            grid = step.squeeze(), zero.squeeze().astype(np.uint8)
            return write("DequantizeLinear", write("QuantizeLinear", x, *grid), *grid)
    level = write("Round", write("Div", write("Sub", write("Min", write("Max", x, low), high), low), step))
    return write("Add", write("Mul", level, (last - first) / steps), first)


def _window(node: Node) -> dict[str, Any]:
    """Returns the attributes that convolutions and pools share. OpenVINO has worked out any `auto_pad`."""
    given = node.get_attributes()
    pads = given["pads_begin"] + given["pads_end"]
    return {"strides": given["strides"], "pads": pads, "dilations": given.get("dilations")}


def _group_convolution(write: _Writer, node: Node, x: Value, kernel: Value) -> str:
    groups, filters, *rest = node.get_input_shape(1)
    kernel = write("Reshape", kernel, write.int64([groups * filters, *rest]))
    return write("Conv", x, kernel, group=groups, **_window(node))


def _pool(write: _Writer, node: Node, x: Value) -> str:
    given = node.get_attributes()
    window = _window(node) | {"kernel_shape": given["kernel"], "ceil_mode": given["rounding_type"] != "floor"}
    if node.get_type_name() == "MaxPool":
        return write("MaxPool", x, **window)
    return write("AveragePool", x, count_include_pad=not given["exclude-pad"], **window)


def _matmul(write: _Writer, node: Node, *factors: Value) -> str:
    def oriented(index: int, flag: str) -> Value:
        order = list(range(len(node.get_input_partial_shape(index))))
        order[-2:] = reversed(order[-2:])
        return (
            write("Transpose", factors[index], perm=order) if node.get_attributes()[flag] else factors[index]
        )

    return write("MatMul", oriented(0, "transpose_a"), oriented(1, "transpose_b"))


def _layer_norm(write: _Writer, node: Node, x: Value, axes: np.ndarray) -> str:
    given, rank, first = node.get_attributes(), len(node.get_input_partial_shape(0)), -axes.size
    if (
        min(axes % rank) != rank + first
        or not given["normalize_variance"]
        or given["eps_mode"] != "INSIDE_SQRT"
    ):
        raise NotConvertible("OpenVINO's operation MVN has a translation to ONNX only as a layer norm")
    ones = write("Expand", np.float32(1), write("Shape", x, start=first))
    return write("LayerNormalization", x, ones, axis=first, epsilon=given["eps"])


def _reduce(write: _Writer, node: Node, x: Value, axes: Value) -> str:
    keep = node.get_attributes()["keep_dims"]
    return write(node.get_type_name(), x, write.int64(axes), keepdims=keep, noop_with_empty_axes=1)


def _slice(write: _Writer, node: Node, x: Value, start: Value, stop: Value, step: Value, *axes: Value) -> str:
    along = axes[0] if axes else np.arange(node.get_input_shape(1)[0])
    return write("Slice", x, *map(write.int64, (start, stop, along, step)))


def _split(write: _Writer, node: Node, x: Value, axis: np.ndarray, *_: Value) -> list[str]:
    ends = np.cumsum([0, *(each.partial_shape[axis.item()].get_length() for each in node.outputs())])
    return [write("Slice", x, *map(write.int64, (*part, axis))) for part in pairwise(ends)]


def _pad(write: _Writer, node: Node, x: Value, before: Value, after: Value, *filling: Value) -> str:
    pads = write("Concat", write.int64(before), write.int64(after), axis=0)
    return write("Pad", x, pads, *filling, mode=node.get_attributes()["pad_mode"])


def _resize(write: _Writer, node: Node, x: Value, target: Value) -> str:
    given = node.get_attributes()
    return write(
        "Resize",
        *([x, "", target] if given["shape_calculation_mode"] == "scales" else [x, "", "", target]),
        mode=given["mode"].removesuffix("_onnx"),
        coordinate_transformation_mode=given["coordinate_transformation_mode"],
        nearest_mode=given["nearest_mode"],
        cubic_coeff_a=given["cube_coeff"],
    )


def _cast(write: _Writer, node: Node, x: Value) -> str:
    return write("Cast", x, to=helper.np_dtype_to_tensor_dtype(node.get_element_type().to_dtype()))


_RENAMED = {
    **{
        name: name for name in ("Abs", "Add", "Erf", "Exp", "Log", "PRelu", "Relu", "Sigmoid", "Sqrt", "Tanh")
    },
    **{name: name for name in ("Equal", "Greater", "Less", "Tile")},
    **{"Subtract": "Sub", "Multiply": "Mul", "Divide": "Div", "Power": "Pow", "Negative": "Neg"},
    **{"Maximum": "Max", "Minimum": "Min", "Select": "Where", "SoftPlus": "Softplus", "SoftSign": "Softsign"},
    **{"Broadcast": "Expand", "LogicalNot": "Not"},
}
"""Operations that take the same inputs in ONNX, and no attributes."""

_REWRITTEN: dict[str, Callable[..., Value]] = {
    "Parameter": lambda write, node: "pixels",
    "Result": lambda write, node, x: x,
    "FakeQuantize": _fake_quantize,
    "Convolution": lambda write, node, x, kernel: write("Conv", x, kernel, **_window(node)),
    "ConvolutionBackpropData": lambda write, node, x, kernel: write(
        "ConvTranspose", x, kernel, output_padding=node.get_attributes()["output_padding"], **_window(node)
    ),
    "GroupConvolution": _group_convolution,
    **dict.fromkeys(["AvgPool", "MaxPool"], _pool),
    "MatMul": _matmul,
    "MVN": _layer_norm,
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"], _reduce),
    **dict.fromkeys(["Split", "VariadicSplit"], _split),
    "Pad": _pad,
    "Interpolate": _resize,
    "Convert": _cast,
    "ShapeOf": lambda write, node, x: write("Shape", x),
    "Elu": lambda write, node, x: write("Elu", x, alpha=node.get_attributes()["alpha"]),
    "Selu": lambda write, node, x, alpha, gamma: write("Selu", x, alpha=alpha.item(), gamma=gamma.item()),
    "Softmax": lambda write, node, x: write("Softmax", x, axis=node.get_attributes()["axis"]),
    "Concat": lambda write, node, *parts: write("Concat", *parts, axis=node.get_attributes()["axis"]),
    "Gather": lambda write, node, x, indices, axis: write("Gather", x, indices, axis=axis.item()),
    "Transpose": lambda write, node, x, order: write("Transpose", x, perm=order.tolist()),
    "Reshape": lambda write, node, x, shape: write("Reshape", x, write.int64(shape)),
    "Squeeze": lambda write, node, x, *axes: write("Squeeze", x, *map(write.int64, axes)),
    "Unsqueeze": lambda write, node, x, axes: write("Unsqueeze", x, write.int64(axes)),
    "Slice": _slice,
}
