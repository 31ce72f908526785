"""Imports the runtimes so that they send nothing to their makers, as they would by default.

Their threads do not survive a fork, so this also keeps track of which ones a process has inherited.
"""

import ctypes
import functools
import importlib
import os
import sys
from typing import Any

from imagepipeline_data.errors import UserError

_inherited: set[str] = set()


def openvino() -> Any:
    return _without_intels_telemetry("openvino")


@functools.cache
def openvino_core() -> Any:
    """There is one, and it stays.

    Each core gives its thread a new stack for signals. When two are freed in the wrong order, the thread is
    left with a freed stack, and the next signal is a segmentation fault.
    """
    return openvino().Core()


def openvino_has_threads() -> bool:
    """Not in a fork of a process that used it, where it would give a new model the threads that are gone."""
    return "openvino" not in _inherited


def tensorflow_has_started() -> bool:
    """Returns whether it has started its threads and opened its devices, which an import alone does not."""
    eager = sys.modules.get("tensorflow.python.eager.context")
    return bool(eager and getattr(eager.context_safe(), "_initialized", False))


def refuse_inherited_tensorflow() -> None:
    if "tensorflow" in _inherited:
        raise UserError(
            "This model runs on TensorFlow, which cannot work in a process that was forked after it started. "
            'Load the model only after the fork, or use multiprocessing\'s "spawn".'
        )


def nncf() -> Any:
    return _without_intels_telemetry("nncf")


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    module = importlib.import_module("onnxruntime")
    module.set_default_logger_severity(4)  # Its errors arrive as exceptions too.
    return module


def _without_intels_telemetry(name: str) -> Any:
    """OpenVINO 2026.5 and NNCF 3.4 use a stub of their own when they cannot import this package."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module(name)


def _note_what_is_inherited() -> None:
    if openvino_core.cache_info().currsize:
        _inherited.add("openvino")
        # OpenVINO 2026.5 waits for its threads when the core is freed, so this process would never exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(openvino_core()))
    if tensorflow_has_started():
        _inherited.add("tensorflow")


os.register_at_fork(after_in_child=_note_what_is_inherited)
