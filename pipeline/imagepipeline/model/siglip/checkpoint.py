"""Reads a SigLIP checkpoint in Transformers' format, one array at a time. Imports no TensorFlow."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

TENSORS, TOKENIZER = "model.safetensors", "tokenizer.model"


class Architecture(NamedTuple):
    """One half's section of `config.json`, which leaves out whatever has these defaults."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    image_size: int = 224
    patch_size: int = 16

    @classmethod
    def of(cls, folder: Path, half: Literal["vision", "text"]) -> Architecture:
        given = _config(folder).get(f"{half}_config", {})
        found = cls(**{name: given[name] for name in cls._fields if name in given})
        if found.hidden_act != cls().hidden_act:
            raise ValueError(f"its activation is {found.hidden_act}, and SigLIP's is {cls().hidden_act}")
        return found

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


def is_siglip(folder: Path) -> bool:
    return (folder / "config.json").is_file() and _config(folder).get("model_type") == "siglip"


def _config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())


class Tensors:
    """The arrays whose names start with `prefix`. The file is mapped, so only what is asked for is read."""

    def __init__(self, file: Any, prefix: str = "") -> None:
        self._file, self._prefix = file, prefix

    def below(self, name: str) -> Tensors:
        return Tensors(self._file, f"{self._prefix}{name}.")

    def __getitem__(self, name: str) -> np.ndarray:
        return self._file.get_tensor(self._prefix + name).astype(np.float32, copy=False)

    def rows(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """Returns `self[name][numbers]` without reading the other rows."""
        table = self._file.get_slice(self._prefix + name)
        distinct, places = np.unique(numbers, return_inverse=True)
        return np.vstack([table[row : row + 1] for row in distinct.tolist()], dtype=np.float32)[places]

    def layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns a dense layer's kernel, as `[inputs, outputs]`, or a norm's scale, and then the bias."""
        return self[f"{name}.weight"].T, self[f"{name}.bias"]


@contextmanager
def open_tensors(folder: Path) -> Iterator[Tensors]:
    """Raises ValueError for a file that is missing or malformed, or lacks an array."""
    from safetensors import SafetensorError, safe_open

    if not (folder / TENSORS).is_file():
        raise ValueError(f"it has no {TENSORS}")
    try:
        with safe_open(folder / TENSORS, "numpy") as file:
            yield Tensors(file)
    except SafetensorError as error:
        raise ValueError(f"{TENSORS}: {error}") from None
