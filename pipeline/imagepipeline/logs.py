"""Sets up a process of ours: our log goes to standard error, and libraries keep quiet."""

import logging
import os
import sys


def start_logging() -> None:
    # Below 3, TensorFlow 2.22 logs an error on each host without a GPU. Real ones arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Importing Beam 2.78 warns about a BigQuery client that we have no use for.
    logging.getLogger().addFilter(lambda record: "apitools" not in str(record.msg))
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    for package in ("imagepipeline", "imagepipeline_data"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
