"""Chooses what runs a model: OpenVINO on CPUs, and TensorFlow on GPUs and for what does not convert."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from imagepipeline.artifacts.classifier import INT8, Classifier
from imagepipeline.artifacts.conversions import Converted, GraphFile, int8_of
from imagepipeline.artifacts.novelty import Novelty
from imagepipeline.runtime import cpu
from imagepipeline.runtime.feature_maps import Graph
from imagepipeline.runtime.hardware import Hardware, has_openvino

if TYPE_CHECKING:
    import keras


class ModelRunner(Protocol):
    """Yields a model's float32 output for each input, in order."""

    runtime: str
    """For the log."""
    decoders: int
    """How many threads must decode pictures to keep up."""

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]: ...


_last_compiled: dict[tuple[str, int | None], ModelRunner] = {}
"""Compiling takes a second or two, so stages that run in one process share the result."""


def backbone_runner(
    converted: GraphFile | None, backbone: Callable[[], keras.Model], key: str | None, hardware: Hardware
) -> ModelRunner:
    """Without a `key`, which names the weights, calls are taken to bring only a picture or two.

    int8 is a model of its own, which only OpenVINO computes, so it runs on the CPU of a GPU host too.
    """
    if converted and (converted.name == INT8 or hardware.suits_openvino):
        if key is None:
            return _on_openvino(converted, hardware.threads)
        if (key, hardware.threads) not in _last_compiled:
            _last_compiled.clear()
            _last_compiled[key, hardware.threads] = _on_openvino(converted, hardware.threads)
        return _last_compiled[key, hardware.threads]
    return _on_tensorflow(backbone, hardware, key=key, pads=key is not None)


def _on_tensorflow(model: Callable[[], keras.Model], hardware: Hardware, **options: Any) -> ModelRunner:
    """TensorFlow may see cards that this work was not given."""
    from imagepipeline.model.placement import on_the_cpu
    from imagepipeline.runtime.forward import Forward, own_devices

    with nullcontext() if hardware.has_gpu else on_the_cpu():
        return Forward(model(), devices=own_devices("GPU" if hardware.has_gpu else "CPU"), **options)


def _on_openvino(converted: GraphFile, threads: int | None) -> ModelRunner:
    if converted.name == INT8:
        return cpu.int8_backbone(converted.files, threads)
    return cpu.Backbone(cpu.up_to_features(cpu.read_graph(*converted)), threads)


class ModelOutput(NamedTuple):
    """What a classifier makes of one picture."""

    probabilities: np.ndarray
    novelty: float | None


class ClassifierRunner:
    """Each part is loaded when it is first asked for, and then needs the store no more."""

    def __init__(
        self,
        classifier: Classifier,
        converted: Converted | None,
        hardware: Hardware,
        *,
        on_the_spot: bool = False,
    ) -> None:
        """`on_the_spot` says that calls may bring only a picture or two, and that nothing is cached."""
        self.classifier, self._converted, self._hardware = classifier, converted, hardware
        self._key = None if on_the_spot else classifier.backbone_key or classifier.identity

    @cached_property
    def backbone(self) -> ModelRunner:
        converted = self._converted.backbone if self._converted else int8_of(self.classifier)
        return backbone_runner(
            converted, lambda: self._model.get_layer("backbone"), self._key, self._hardware
        )

    @cached_property
    def head(self) -> ModelRunner:
        """A head is too little work for a GPU."""
        return cpu.Batches(self._head_graph) if self._head_graph else self._head_on_tensorflow(activated=True)

    @cached_property
    def logits(self) -> ModelRunner:
        """The calibrated head without its activation, which would round small changes away."""
        if self._head_graph:
            return cpu.Batches(cpu.up_to_logits(self._head_graph))
        return self._head_on_tensorflow(activated=False)

    @cached_property
    def novelty(self) -> Novelty | None:
        return self.classifier.novelty()

    def load(self) -> None:
        _ = self.backbone, self.head, self.novelty

    def predict_features(self, features: Iterable[np.ndarray]) -> Iterator[ModelOutput]:
        for_the_head, own = itertools.tee(features)
        for probabilities, row in zip(self.head(for_the_head), own, strict=True):
            # One row at a time, so that its result does not depend on its company.
            yield ModelOutput(probabilities, float(self.novelty(row[None])[0]) if self.novelty else None)

    def predict_pixels(self, pixels: Iterable[np.ndarray]) -> Iterator[ModelOutput]:
        return self.predict_features(self.backbone(pixels))

    @cached_property
    def _head_graph(self) -> Graph | None:
        if self._converted and has_openvino():
            return cpu.from_features(cpu.read_graph(*self._converted.head))
        return None

    def _head_on_tensorflow(self, *, activated: bool) -> ModelRunner:
        from imagepipeline.model.network import above_backbone
        from imagepipeline.runtime.forward import HEAD_BATCH

        return _on_tensorflow(
            lambda: above_backbone(self._model, activated=activated), self._hardware, batch_size=HEAD_BATCH
        )

    @cached_property
    def _model(self) -> keras.Model:
        from imagepipeline.model.network import shared_model

        return shared_model(self.classifier)
