"""One command runs while its host's clock is a day fast."""

import contextlib
import time
from datetime import datetime, timedelta

import pytest

from imagepipeline.artifacts import history
from imagepipeline.stages import ingest
from imagepipeline_data.storage import leases


class Tomorrow(datetime):
    @classmethod
    def now(cls, zone=None):
        return datetime.now(zone) + timedelta(days=1)


@pytest.fixture
def fast_clock():
    @contextlib.contextmanager
    def fast_clock():
        true_time = time.time
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: true_time() + 86400)
            for module in (history, ingest):
                patch.setattr(module, "datetime", Tomorrow)
            yield

    return fast_clock


def test_neither_a_collection_nor_a_run_holds_up_the_next_model(project, fast_clock):
    with fast_clock():
        assert project.run()["verdict"]["outcome"] == "unchanged"
        project.command("gc")
    assert project.run("train.epochs=7")["version"] == 2


def test_a_killed_holders_lease_is_waited_for_aloud_and_only_for_its_duration(project, fast_clock, caplog):
    caplog.set_level("INFO")
    with fast_clock():
        leases.Lease(project.store, "gc", seconds=1).acquire(0)
    assert project.run("train.epochs=7")["version"] == 2
    assert 'to give up the lease "gc"' in caplog.text and "Its clock was ahead" in caplog.text
