"""Imports the runtimes so that they send nothing to their makers, as they would by default."""

import functools
import importlib
import os
import sys
from typing import Any


def openvino() -> Any:
    return _without_intels_telemetry("openvino")


@functools.cache
def openvino_core() -> Any:
    """There is one, and it stays.

    Each core gives its thread a new stack for signals. When two are freed in the wrong order, the thread is
    left with a freed stack, and the next signal is a segmentation fault.
    """
    return openvino().Core()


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
