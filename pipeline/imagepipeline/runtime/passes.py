"""Chooses what runs a model: OpenVINO on CPUs, and TensorFlow on GPUs and for what does not convert."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from imagepipeline.artifacts.classifier import HEAD, INT8, ONNX, Classifier
from imagepipeline.artifacts.conversions import BACKBONE
from imagepipeline.artifacts.novelty import Novelty
from imagepipeline.runtime import cpu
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
    from imagepipeline.runtime.forward import Forward

    return Forward(backbone(), key=key)


class Reading(NamedTuple):
    """What a classifier makes of one picture."""

    probabilities: np.ndarray
    novelty: float | None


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
        from imagepipeline.model.network import shared_model
        from imagepipeline.runtime.forward import Forward

        backbone = shared_model(self.classifier).get_layer("backbone")
        if self._on_the_spot:
            return Forward(backbone, pads=False)
        return Forward(backbone, key=self.classifier.backbone_key or self.classifier.identity)

    @cached_property
    def head(self) -> Pass:
        if self._onnx:
            return cpu.Batches(self._graphs[1])
        from imagepipeline.model.network import above_backbone, load_model, shared_model
        from imagepipeline.runtime.forward import HEAD_BATCH, Forward

        if self.classifier.backbone_key and not self._on_the_spot:  # Cached features may spare the backbone.
            return Forward(load_model(self.classifier, HEAD), HEAD_BATCH)
        return Forward(above_backbone(shared_model(self.classifier)), HEAD_BATCH)

    @cached_property
    def novelty(self) -> Novelty | None:
        return self.classifier.novelty()

    def load(self) -> None:
        _ = self.backbone, self.head, self.novelty

    def read_features(self, features: Iterable[np.ndarray]) -> Iterator[Reading]:
        for_the_head, own = itertools.tee(features)
        for probabilities, row in zip(self.head(for_the_head), own, strict=True):
            # One row at a time, so that its result does not depend on its company.
            yield Reading(probabilities, float(self.novelty(row[None])[0]) if self.novelty else None)

    def read_pixels(self, pixels: Iterable[np.ndarray]) -> Iterator[Reading]:
        return self.read_features(self.backbone(pixels))

    @cached_property
    def _graphs(self) -> tuple[cpu.Graph, cpu.Graph]:
        assert self._onnx
        return cpu.cut_at_features(cpu.read_graph(self._onnx, ONNX))
