"""Carries a recipe's range to the readers of deep formats, without importing NumPy for other pictures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from imagepipeline_data.images.framing import Band, Bounds

if TYPE_CHECKING:
    import numpy as np


@dataclass
class Scale:
    """Brings one picture's samples to eight bits."""

    bounds: Bounds | Literal["own"] | None = None
    """`own` measures the picture's `band`, and scales from that."""
    band: Band | None = None

    def __call__(self, samples: np.ndarray, bits: int | None = None) -> np.ndarray:
        """`bits` is for a type that is not full."""
        from imagepipeline_data.images.depth import band_of, eight_bits

        if samples.dtype == "uint8":
            return samples
        if self.bounds != "own":
            return eight_bits(samples, self.bounds, bits)
        self.band = band_of(samples, bits)
        return eight_bits(samples, self.band[:2], bits)
