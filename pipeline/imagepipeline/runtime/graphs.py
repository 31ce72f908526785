"""Writes and joins ONNX graphs, where that takes no TensorFlow."""

import numpy as np
import onnx

from imagepipeline.artifacts.classifier import Classifier, read_head
from imagepipeline.model.head import LinearHead
from imagepipeline.tasks import task_of

OPSET = 18
_IR_VERSION = 8


def linear_head_to_onnx(classifier: Classifier) -> bytes:
    head, count = LinearHead.of(read_head(classifier.files)), len(classifier.classes)
    factors, offsets = np.transpose(classifier.corrections or [(1, 0)] * count)
    constants = {"mean": head.mean, "scale": head.scale, "kernel": head.kernel, "bias": head.bias}
    constants |= {"factors": factors / classifier.temperature, "offsets": offsets}
    model = onnx.parser.parse_model(f"""
        <ir_version: {_IR_VERSION}, opset_import: ["": {OPSET}]>
        head (float[pictures, {len(head.mean)}] features) => (float[pictures, {count}] probabilities) {{
            centred = Sub(features, mean)
            standardised = Mul(centred, scale)
            logits = Gemm(standardised, kernel, bias)
            scaled = Mul(logits, factors)
            calibrated = Add(scaled, offsets)
            probabilities = {task_of(classifier.task).learning.onnx_activation}(calibrated)
        }}""")
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model.SerializeToString()


def joined(backbone: bytes, **parts: bytes) -> bytes:
    """Returns one graph, in which each part reads the backbone's `features` and adds its output."""
    whole = onnx.load_from_string(backbone)
    whole.graph.value_info.append(whole.graph.output.pop())
    for name, data in parts.items():
        part = onnx.compose.add_prefix(
            onnx.load_from_string(data), f"{name}/", rename_inputs=False, rename_outputs=False
        )
        whole.graph.node.extend(part.graph.node)
        whole.graph.initializer.extend(part.graph.initializer)
        whole.graph.output.extend(part.graph.output)
    return whole.SerializeToString()


def part_of(graph: bytes, source: str, target: str) -> bytes:
    """Returns what lies between two tensors. The graph may be that part already, or a whole `model.onnx`."""
    model = onnx.load_from_string(graph)
    ends = [each.name for each in (*model.graph.input, *model.graph.output)]
    if ends == [source, target]:
        return graph
    part = onnx.utils.Extractor(model).extract_model([source], [target])
    part.graph.ClearField("value_info")  # It repeats the ends, which `joined` would then rename.
    return part.SerializeToString()
