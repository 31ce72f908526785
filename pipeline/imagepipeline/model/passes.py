"""Chooses what runs a model: OpenVINO on CPUs, and TensorFlow on GPUs and for what does not convert."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

import numpy as np

from imagepipeline.artifacts.classifier import HEAD, INT8, ONNX, Classifier
from imagepipeline.artifacts.conversions import BACKBONE
from imagepipeline.model import cpu
from imagepipeline_data.storage.outputs import Output

if TYPE_CHECKING:
    import keras


class Pass(Protocol):
    """Yields a model's float32 output for each input, in order."""

    runtime: str
    """For the log."""
    decoders: int
    """How many threads must decode pictures to keep up."""

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class Hardware:
    has_gpu: bool = False
    threads: int | None = None

    @property
    def suits_openvino(self) -> bool:
        return not self.has_gpu and find_spec("openvino") is not None


def backbone_pass(
    converted: Output | None, backbone: Callable[[], keras.Model], key: str, hardware: Hardware
) -> Pass:
    """int8 is a model of its own, which only OpenVINO computes, so it runs on the CPU of a GPU host too."""
    if converted and converted.has(INT8):
        return cpu.int8_backbone(converted, hardware.threads)
    if converted and hardware.suits_openvino:
        return cpu.Streams(cpu.read_graph(converted, BACKBONE), hardware.threads)
    from imagepipeline.model.forward import Forward

    return Forward(backbone(), key=key)


class ClassifierPasses:
    """Each pass is loaded when it is first asked for, and then needs the store no more."""

    def __init__(
        self, classifier: Classifier, onnx: Output | None, hardware: Hardware, *, on_the_spot: bool = False
    ) -> None:
        """`on_the_spot` says that calls may bring only a picture or two, and that nothing is cached."""
        self.classifier, self._threads, self._on_the_spot = classifier, hardware.threads, on_the_spot
        self._onnx = onnx if hardware.suits_openvino else None

    @cached_property
    def backbone(self) -> Pass:
        if self.classifier.quantized_from:
            return cpu.int8_backbone(self.classifier.files, self._threads)
        if self._onnx:
            return cpu.Streams(self._graphs[0], self._threads)
        return self._on_tensorflow("backbone", self.classifier.backbone_key)

    @cached_property
    def head(self) -> Pass:
        if self._onnx:
            return cpu.Batches(self._graphs[1])
        from imagepipeline.model.forward import HEAD_BATCH, Forward
        from imagepipeline.model.network import load_model

        return Forward(load_model(self.classifier, HEAD), HEAD_BATCH)

    @cached_property
    def whole(self) -> Pass:
        if self._onnx or self.classifier.quantized_from:
            return _Chain(self.backbone, self.head)
        return self._on_tensorflow(None, self.classifier.identity)

    @cached_property
    def _graphs(self) -> tuple[cpu.Graph, cpu.Graph]:
        assert self._onnx
        return cpu.cut_at_features(cpu.read_graph(self._onnx, ONNX))

    def _on_tensorflow(self, layer: str | None, key: str | None) -> Pass:
        from imagepipeline.model.forward import Forward
        from imagepipeline.model.network import shared_model

        model = shared_model(self.classifier)
        part = model.get_layer(layer) if layer else model
        return Forward(part, pads=False) if self._on_the_spot else Forward(part, key=key)


class _Chain:
    def __init__(self, backbone: Pass, head: Pass) -> None:
        self._backbone, self._head = backbone, head
        self.runtime, self.decoders = backbone.runtime, backbone.decoders

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return self._head(self._backbone(inputs))
