"""Shortens the start and the end of a process of ours. A program that uses the Python API is left alone."""

import atexit
import gc
import sys
from typing import Any

_UNUSED_BY_KERAS = ("matplotlib", "sklearn")


def hasten() -> None:
    # The libraries make a million lasting objects, which the collector would search again and again.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _HideFromKeras())


class _HideFromKeras:
    """Keras 3.15 imports these if it finds them, for wrappers and plots. That is a third of its start."""

    def find_spec(self, name: str, *_: Any) -> None:
        keras = sys.modules.get("keras")
        if name in _UNUSED_BY_KERAS and keras and not hasattr(keras, "Model"):
            raise ModuleNotFoundError(name=name)
