import logging
from contextlib import contextmanager

import pytest

from tests.support.training import Workshop


@pytest.fixture(scope="package")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("training"))


@pytest.fixture
def listening():
    """Within the block, calls a function with each line that training logs."""

    @contextmanager
    def listening(hear):
        logger, handler = logging.getLogger("imagepipeline.training"), logging.Handler()
        handler.emit = lambda record: hear(record.getMessage())
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)

    return listening
