"""Tunes our own processes to start sooner and use less memory. A caller of the Python API is not tuned."""

import atexit
import gc
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any

from imagepipeline_data.cores import limit_threads
from imagepipeline_data.errors import UserError

_UNUSED = {
    # For wrappers and plots, and a third of Keras 3.15's start.
    "matplotlib": ("keras", "Model"),
    "sklearn": ("keras", "Model"),
    # Several seconds of each submission, though tf-yarn 0.7.0 is told not to use it.
    "mlflow": ("tf_yarn.mlflow", "use_mlflow"),
}
"""What a library imports if it finds it: that library's module, and a name which it defines afterwards."""

_own_tmpdirs: dict[int, str] = {}
"""By process id, so that a fork leaves its parent's folder alone."""


def tune_process() -> None:
    # The libraries make a million lasting objects, which the collector would search again and again.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or `predict` would take a whole card.
    os.environ.update(
        HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1"
    )  # Hooks may use the hub too.
    sys.meta_path.insert(0, hider := _HideUnused())
    _tune_arrow()
    hider.hides_pandas = False
    with suppress(UserError):  # The first use of the cores reports it.
        limit_threads()
    # Libraries leave files in TMPDIR, as TensorFlow 2.22's AutoGraph does with each function's bytecode.
    with suppress(OSError):  # Without room or permission, the first real use of TMPDIR reports it.
        tempfile.tempdir = _own_tmpdirs[os.getpid()] = tempfile.mkdtemp(prefix="imagepipeline-")
    atexit.register(remove_own_tmpdir)


def is_our_process() -> bool:
    """Returns False for a caller of the Python API."""
    return any(isinstance(finder, _HideUnused) for finder in sys.meta_path)


def remove_own_tmpdir() -> None:
    """Runs at exit. Call it before `os._exit` and `os.execv`, which skip that."""
    if folder := _own_tmpdirs.get(os.getpid()):
        shutil.rmtree(folder, ignore_errors=True)


def _tune_arrow() -> None:
    import pyarrow as pa

    # Arrow's default allocator and the system's both keep much of what they free: half of a large run's peak.
    name = "jemalloc" if "jemalloc" in pa.supported_memory_backends() else "system"
    if os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", name) == name:
        # Arrow may have been imported, and have chosen already.
        pa.set_memory_pool(getattr(pa, f"{name}_memory_pool")())
        if name == "jemalloc":
            pa.jemalloc_set_decay_ms(0)
    pa.array([])  # With its first array, and only then, it imports pandas in case that is a Series.


class _HideUnused:
    """Hides a module only while the library that has no use for it is being imported."""

    hides_pandas = True

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas" and self.hides_pandas:
            raise ModuleNotFoundError(name=name)
        if name in _UNUSED:
            importer, defined_later = _UNUSED[name]
            if importer in sys.modules and not hasattr(sys.modules[importer], defined_later):
                raise ModuleNotFoundError(name=name)
