"""Finds the last tensor of a converted backbone that still has places: a feature map, or a row of tokens.

It goes by the graph alone, so it serves any network and changes nothing that is stored.
"""

from typing import Any, NamedTuple

import numpy as np

from imagepipeline.runtime.libraries import openvino

Graph = Any
"""An `openvino.Model`. Here its batch is one picture."""

_FEWEST_PLACES = 16
"""A coarser map says too little, so an earlier one is taken."""
_MOST_EXTRA_TOKENS = 8
_PATCH_SIDES = range(4, 65)


class FeatureMap(NamedTuple):
    """How the places of a tensor lie on the picture."""

    rows: int
    columns: int
    channels_first: bool = False
    extra_tokens: int = 0
    """The class token and any registers, which come before the patches."""

    def places(self, values: np.ndarray) -> np.ndarray:
        """Returns a view of one picture's tensor as `[rows, columns, channels]`."""
        if self.channels_first:
            return np.moveaxis(values, 0, -1)
        return values[self.extra_tokens :].reshape(self.rows, self.columns, -1)


def with_feature_map(graph: Graph) -> tuple[Graph, FeatureMap | None]:
    """Returns the backbone with its last feature map as a second output, if it has one."""
    tensor, layout = _last_feature_map(graph)
    if layout is None:
        return graph, None
    return openvino().Model([_features_of(graph), tensor], graph.get_parameters()), layout


def after_feature_map(graph: Graph) -> Graph:
    """Returns the rest of what `with_feature_map` gave: from the feature map to the features."""
    ov, copy = openvino(), graph.clone()
    for node in filter(_is_known_shape, copy.get_ops()):  # Or they would still need the pixels.
        shape = ov.opset13.constant(list(node.input_value(0).shape), node.get_element_type())
        node.output(0).replace(shape.output(0))
    tensor = copy.get_results()[1].input_value(0)
    start = ov.opset13.parameter(tensor.shape, tensor.element_type)
    for reader in tensor.get_target_inputs():
        reader.replace_source_output(start.output(0))
    return ov.Model([_features_of(copy)], [start])


def _last_feature_map(graph: Graph) -> tuple[Any, FeatureMap | None]:
    """Walks back from the features to the first tensor with places that every path goes through."""
    nodes, (_, height, width, _) = graph.get_ordered_ops(), graph.input().shape
    axes, needed = _channel_axes(nodes), {_features_of(graph)}
    for node in reversed(nodes):
        own = needed.intersection(node.outputs())
        if not own or node.get_type_name() == "Parameter":
            continue
        if len(needed) == 1 and (layout := _layout_of(tensor := min(own), axes[node.name], height, width)):
            return tensor, layout
        needed = (needed - own) | {each for each in node.input_values() if each.get_node().name in axes}
    return None, None


def _channel_axes(nodes: list[Any]) -> dict[str, int | None]:
    """Has each node that depends on the pixels, with the axis of its channels if that can be told.

    Keras keeps channels last and ONNX convolves with them first, so a converted graph has both.
    """
    axes: dict[str, int | None] = {}
    for node in nodes:
        kind, sources = node.get_type_name(), [each.get_node().name for each in node.input_values()]
        axis = next(filter(None, map(axes.get, sources)), None)
        if kind == "Parameter":
            axes[node.name] = 3
        elif _is_known_shape(node) or not axes.keys() & sources:
            continue
        elif "Convolution" in kind:
            axes[node.name] = 1
        elif kind == "Transpose" and (order := node.input_value(1).get_node()).get_type_name() == "Constant":
            axes[node.name] = order.data.tolist().index(axis) if axis in order.data else None
        else:
            axes[node.name] = None if kind in ("Reshape", "Squeeze", "Transpose", "Unsqueeze") else axis
    return axes


def _layout_of(tensor: Any, channel_axis: int | None, height: int, width: int) -> FeatureMap | None:
    if tensor.partial_shape.is_dynamic or tensor.element_type != openvino().Type.f32:
        return None
    layout = None
    match list(tensor.shape), channel_axis:
        case [1, _, rows, columns], 1:
            layout = FeatureMap(rows, columns, channels_first=True)
        case [1, rows, columns, _], 3:
            layout = FeatureMap(rows, columns)
        case [1, tokens, _], None if tensor.get_node().get_type_name() != "Transpose":
            layout = _patches_among(tokens, height, width)
    return layout if layout and layout.rows * layout.columns >= _FEWEST_PLACES else None


def _patches_among(tokens: int, height: int, width: int) -> FeatureMap | None:
    """Tries square patches from the smallest, so the first grid that fits has the fewest extra tokens."""
    for side in _PATCH_SIDES:
        rows, columns = height // side, width // side
        if 0 <= (extra := tokens - rows * columns) <= _MOST_EXTRA_TOKENS:
            return FeatureMap(rows, columns, extra_tokens=extra)
    return None


def _features_of(graph: Graph) -> Any:
    return graph.get_results()[0].input_value(0)


def _is_known_shape(node: Any) -> bool:
    return node.get_type_name() == "ShapeOf" and node.input_value(0).partial_shape.is_static
