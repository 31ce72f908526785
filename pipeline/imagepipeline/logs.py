"""Sets up a process of ours: our log goes to standard error, and libraries keep quiet."""

import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Literal

LEVEL_VARIABLE = "IMAGEPIPELINE_LOG"
"""Hands `--verbose` or `--quiet` on to the processes that this one starts."""
_LEVELS = {"verbose": logging.DEBUG, "quiet": logging.WARNING}
_PACKAGES = ("imagepipeline", "imagepipeline_data")
_GREETING = re.compile(rb"^.*(before absl::InitializeLog|oneDNN custom operations are on).*\n", re.MULTILINE)

_handler = logging.StreamHandler()


def start_logging(loudness: Literal["verbose", "quiet"] | None = None) -> None:
    if loudness:
        os.environ[LEVEL_VARIABLE] = loudness
    # Below 3, TensorFlow 2.22 logs an error on each host without a GPU. Real ones arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if _QuietTensorFlow not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _QuietTensorFlow)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Importing Beam 2.78 warns about a BigQuery client that we have no use for.
    logging.getLogger().addFilter(lambda record: "apitools" not in str(record.msg))
    logging.getLogger("tensorflow").addFilter(lambda record: "retracing" not in str(record.msg))
    _handler.stream = sys.stderr
    name_process(None)
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_handler], False
        logger.setLevel(_LEVELS.get(os.environ.get(LEVEL_VARIABLE, ""), logging.INFO))


def name_process(name: str | None) -> None:
    """Puts the name on each line from now on, for logs that several processes share."""
    start = f"%(asctime)s [{name}] " if name else "%(asctime)s "
    _handler.setFormatter(logging.Formatter(start + "%(message)s", "%H:%M:%S"))


class _QuietTensorFlow:
    """TensorFlow 2.22 announces oneDNN as its libraries load, before it reads any setting of its log.

    The only variable that silences it, TF_ENABLE_ONEDNN_OPTS=0, does so by turning oneDNN off.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "tensorflow" or os.environ.get(LEVEL_VARIABLE) == "verbose":
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            spec.loader.exec_module = _without_greeting()(spec.loader.exec_module)
        return spec


@contextmanager
def _without_greeting() -> Iterator[None]:
    """Holds back what goes to standard error, and then passes on all but the greeting."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.write(_GREETING.sub(b"", held.read()))
