"""The first layers of a backbone, which turn pixels of 0 to 255 into what the network expects."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np
from numpy.typing import ArrayLike

from imagepipeline.spec.model import ModelSettings


@dataclass(frozen=True)
class Scaling:
    """`(pixels - mean) * scale`, with one number or one for each of red, green and blue."""

    mean: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    reverses_channels: bool = False

    def overridden_by(self, settings: ModelSettings) -> Scaling:
        mean = self.mean if settings.mean is None else settings.mean
        return replace(self, mean=mean, scale=settings.scale or self.scale)

    def __call__(self, pixels: keras.KerasTensor) -> keras.KerasTensor:
        scale = np.asarray(self.scale, float)
        offset = -np.asarray(self.mean, float) * scale
        scaled = keras.layers.Rescaling(scale.tolist(), offset.tolist(), name="pixel_scaling")(pixels)
        return keras.ops.flip(scaled, axis=-1) if self.reverses_channels else scaled


def scaling_of_preset(folder: Path) -> Scaling | None:
    """What the files of a timm, Transformers or keras-hub preset say that its training did to pixels."""

    def read(name: str) -> dict:
        return json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}

    if timm := read("config.json").get("pretrained_cfg"):
        return Scaling(255 * np.array(timm["mean"]), 1 / (255 * np.array(timm["std"])))
    if "image_mean" in (processor := read("preprocessor_config.json")):
        return Scaling(255 * np.array(processor["image_mean"]), 1 / (255 * np.array(processor["image_std"])))
    if converter := read("image_converter.json").get("config"):
        scale = np.array(converter.get("scale") or 1.0)
        return Scaling(-np.array(converter.get("offset") or 0.0) / scale, scale)
    return None


def scaling_of_function(preprocess_input: Callable[[np.ndarray], np.ndarray]) -> Scaling:
    """Reads a `preprocess_input` of `keras.applications` off what it does to black, red, green and blue."""
    colours = np.vstack([np.zeros(3), 255 * np.eye(3)]).reshape(4, 1, 1, 3)
    black, *primaries = np.asarray(preprocess_input(colours)).reshape(4, 3)
    slopes = (np.array(primaries) - black) / 255
    reverses_channels = bool(slopes[0, 0] == 0)
    if reverses_channels:
        black, slopes = black[::-1], slopes[:, ::-1]
    return Scaling(-black / slopes.diagonal(), slopes.diagonal(), reverses_channels)
