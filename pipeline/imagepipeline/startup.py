"""Gives a process of ours a quick start and a low peak. Users of the Python API are left alone."""

import atexit
import gc
import os
import sys
from typing import Any

_UNUSED_BY_KERAS = ("matplotlib", "sklearn")


def tune_process() -> None:
    # The libraries make a million lasting objects, which the collector would search again and again.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    # Arrow's own allocator holds on to what it frees, which adds a third to the peak of a large run.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    sys.meta_path.insert(0, _HideFromKeras())


class _HideFromKeras:
    """Keras 3.15 imports these if it finds them, for wrappers and plots. That is a third of its start."""

    def find_spec(self, name: str, *_: Any) -> None:
        keras = sys.modules.get("keras")
        if name in _UNUSED_BY_KERAS and keras and not hasattr(keras, "Model"):
            raise ModuleNotFoundError(name=name)
