"""ONNX Runtime computes from the translated file what OpenVINO's int8 graph stands for."""

import keras
import numpy as np
import onnx
import pytest
from keras import layers, ops

from imagepipeline.artifacts.classifier import BACKBONE_ONNX
from imagepipeline.artifacts.conversions import NotConvertible
from imagepipeline.runtime import cpu
from imagepipeline.runtime.int8_to_onnx import int8_to_onnx
from imagepipeline.runtime.libraries import onnxruntime, openvino, openvino_core
from imagepipeline.runtime.to_int8 import write_int8
from imagepipeline.runtime.to_onnx import backbone_to_onnx

PICTURES = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)


def convolutional(pixels):
    """Has the layers of keras.applications: a stem, then MobileNet's, ConvNeXt's and Inception's blocks."""
    x = layers.Normalization(mean=[0.4, 0.5, 0.6], variance=[0.1, 0.2, 0.1])(
        layers.Rescaling(1 / 255)(pixels)
    )
    x = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(16, 3, 2, "same")(x)))
    x = layers.Conv2D(16, 1)(layers.ReLU(6)(layers.DepthwiseConv2D(3, padding="same")(x)))
    x = layers.MaxPooling2D(3, 1)(layers.ZeroPadding2D(1)(x))

    y = layers.DepthwiseConv2D(3, padding="same", activation="hard_silu")(x)
    squeezed = layers.Conv2D(8, 1, activation="silu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x += y * layers.Conv2D(16, 1, activation="sigmoid")(squeezed)

    y = layers.LayerNormalization(epsilon=1e-6)(layers.DepthwiseConv2D(3, padding="same")(x))
    x += layers.Dense(16)(layers.Dense(32, activation="gelu")(y))

    branches = [
        layers.AveragePooling2D(3, 1, "same"),
        layers.SeparableConv2D(8, 3, padding="same", depth_multiplier=2, activation="tanh"),
        layers.Conv2D(8, (1, 3), padding="same", groups=2, dilation_rate=2),
    ]
    x = layers.ReLU()(layers.BatchNormalization()(ops.concatenate([each(x) for each in branches], -1)))
    x = layers.MaxPooling2D(3, 2, "same")(layers.Cropping2D(((1, 0), (0, 1)))(x))
    ends = layers.GlobalMaxPooling2D()(x), layers.Dense(512, activation="relu")(layers.Flatten()(x))
    return ops.concatenate(ends, -1)


def attending(pixels):
    """Has a vision transformer's layers, after those that only a user's own model would have."""
    x = layers.Conv2D(4, 3)(layers.Resizing(8, 8)(layers.Rescaling(1 / 128, -1)(pixels)))
    names = "elu", "selu", "softplus", "softsign", "leaky_relu", "exponential"
    others = layers.PReLU()(x), ops.log(ops.abs(x) + 1), ops.where(x > 0.5, x, -x), ops.min(x, -1, True)
    x = ops.concatenate([*(layers.Activation(name)(x) for name in names), *others], -1)
    x = layers.Conv2DTranspose(8, 2, 2)(layers.UpSampling2D()(layers.Conv2D(8, 3, 2)(x)))

    x = layers.Reshape((-1, 32))(layers.Conv2D(32, 2, 2)(layers.GroupNormalization(2)(x)))
    y = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(2, 8)(y, y)
    return layers.Dense(8192)(layers.UnitNormalization()(x[:, 0]))


def stored_in_int8(backbone, store):
    def convert(draft):
        (draft / BACKBONE_ONNX).write_bytes(backbone)
        return {}

    def quantize(draft):
        write_int8(store.build(store / "float32", convert), list(PICTURES), draft)
        return {}

    return cpu.read_graph(store.build(store / "int8", quantize), cpu.INT8_GRAPH, cpu.INT8_WEIGHTS)


def in_onnx_runtime(model, batch):
    return onnxruntime().InferenceSession(model).run(["features"], {"pixels": batch.astype(np.float32)})[0]


def as_defined(graph, batch):
    """OpenVINO rounds as the graph says but multiplies in float32, since its int8 overflows on some CPUs."""
    settings = {"LP_TRANSFORMS_MODE": False, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino_core().compile_model(
        graph, "CPU", settings | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    )
    return np.concatenate([compiled(each[None].astype(np.float32))[0] for each in batch])


def graph_of(operation, shape):
    start = openvino().opset13.parameter([1, *shape], np.float32)
    return openvino().Model([operation(start)], [start])


@pytest.mark.parametrize("network", [convolutional, attending])
def test_an_int8_backbone_becomes_a_small_standard_file_that_computes_the_same(network, store):
    keras.utils.set_random_seed(0)
    pixels = keras.Input(PICTURES.shape[1:])
    exact = backbone_to_onnx(keras.Model(pixels, network(pixels)))
    graph = stored_in_int8(exact, store)

    rough = int8_to_onnx(graph)

    onnx.checker.check_model(rough, full_check=True)
    ours, usual = map(onnx.load_from_string, (rough, exact))
    assert (ours.ir_version, ours.opset_import) == (usual.ir_version, usual.opset_import)
    assert (ours.graph.input, ours.graph.output) == (usual.graph.input, usual.graph.output)
    assert len(rough) < 0.4 * len(exact)
    assert "QuantizeLinear" in {node.op_type for node in ours.graph.node}
    expected = as_defined(graph, PICTURES)
    cost_of_int8 = cpu.distance(in_onnx_runtime(exact, PICTURES), expected)
    for count in (1, 3):
        assert cpu.distance(in_onnx_runtime(rough, PICTURES[:count]), expected[:count]) < cost_of_int8 / 10


@pytest.mark.parametrize(
    ("limits", "levels"),
    [
        pytest.param([-1.28, 1.27] * 2, 256, id="signed"),
        pytest.param([[[0], [-1.28]], [[2], [1.27]]] * 2, 256, id="for each channel"),
        pytest.param([0, [[1.1, 2, 3], [4, 5.1, 6]]] * 2, 256, id="along two axes"),
        pytest.param([-1, 1] * 2, 256, id="zero between levels"),
        pytest.param([0.6, 0.8] * 2, 256, id="zero outside"),
        pytest.param([0, 1.1] * 2, 16, id="few levels"),
        pytest.param([0, 1, 2, 5], 256, id="onto another range"),
    ],
)
def test_activations_are_rounded_to_the_same_levels(limits, levels):
    limits = [np.array(each) for each in np.broadcast_arrays(*map(np.float32, limits))]

    def rounded(x):
        return openvino().opset13.fake_quantize(x, *limits, levels)

    graph = graph_of(lambda x: rounded(openvino().opset13.sigmoid(rounded(x))), (2, 3))
    batch = np.random.default_rng(0).normal(0, 2, (20, 2, 3))
    np.testing.assert_allclose(
        in_onnx_runtime(int8_to_onnx(graph), batch), as_defined(graph, batch), atol=1e-5
    )


def test_an_operation_without_a_translation_is_named():
    with pytest.raises(NotConvertible, match="CumSum"):
        int8_to_onnx(graph_of(lambda x: openvino().opset13.cum_sum(x, np.int64(1)), (4,)))
