"""Sets up a process of ours: our log goes to standard error, and libraries keep quiet."""

import logging
import os
import sys
from typing import Literal

LEVEL_VARIABLE = "IMAGEPIPELINE_LOG"
"""Hands `--verbose` or `--quiet` on to the processes that this one starts."""
_LEVELS = {"verbose": logging.DEBUG, "quiet": logging.WARNING}
_PACKAGES = ("imagepipeline", "imagepipeline_data")

_handler = logging.StreamHandler()


def start_logging(loudness: Literal["verbose", "quiet"] | None = None) -> None:
    if loudness:
        os.environ[LEVEL_VARIABLE] = loudness
    # Below 3, TensorFlow 2.22 logs an error on each host without a GPU. Real ones arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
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
