"""Promoters that race and die, as tests for a subclass to run on whichever `store` fixture it has."""

import os
import signal
from datetime import UTC, datetime
from itertools import count
from unittest import mock

import numpy as np

from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.spec import load_job
from imagepipeline.stages import run_stage
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.s3.bucket import Bucket
from tests.support import tiny
from tests.support.forks import PRELOADED

DEADLINE = 400


def day(number):
    return datetime(2026, 3, number, tzinfo=UTC)


def evaluated(job_file, store, *overrides, as_of=None):
    """A run that lacks only its promote stage."""
    from imagepipeline.stages.ingest import ingest

    with mock.patch("imagepipeline.stages.ingest._can_look_back", return_value=True):  # Dates need no wiki.
        run, _ = ingest(load_job(str(job_file), overrides), store, as_of)
    for stage in ("preprocess", "export", "train"):
        run_stage(run, stage)
    for fold in range(run.job.train.folds or 0):
        run_stage(run, "fold", fold)
    run_stage(run, "evaluate")
    return run


def assert_loads(version):
    from imagepipeline.model.network import load_model

    model = load_model(version.classifier)
    red = np.asarray(tiny.picture("red", 1000, (tiny.SIZE, tiny.SIZE)), "float32")
    assert version.classifier.classes[np.argmax(model(red[None]))] == "red"


def assert_whole(registry):
    versions = registry.versions()
    assert [version.number for version in versions] == list(range(1, len(versions) + 1))
    for version in versions:
        assert f"Promoted to version {version.number}" in version.report.read_bytes().decode()
        version.check()
        assert find_converted(version.classifier)


def _promote_with_the_others(uri, environment, start):
    os.environ.update(environment)
    run = Run.open(uri)
    start.wait(DEADLINE)
    run_stage(run, "promote")


def _promote_and_die(uri, environment, after_publishing):
    """Dies at its first publication. Publications are the only moments at which the store changes."""
    os.environ.update(environment)
    is_on_s3 = Location.parse(uri).is_on_s3
    owner, name = (Bucket, "ask") if is_on_s3 else (Location, "publish")
    change = getattr(owner, name)

    def change_and_die(place, what, *rest, **options):
        if is_on_s3 and not _is_decisive(place, what, *rest):
            return change(place, what, *rest, **options)
        if after_publishing:
            change(place, what, *rest, **options)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, change_and_die)
    run_stage(Run.open(uri), "promote")


def _is_decisive(bucket, operation, path):
    """On S3: a new claim, the summary that ends its copying, and any other new file but a pin."""
    if operation == "copy_object":
        return path.endswith("/summary.json")
    is_scratch = "/attempts/" in path or "/pins/" in path
    return operation == "put_object" and not is_scratch and not bucket.head(path)


def _exit_codes(processes):
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(DEADLINE)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()


class PromoterTests:
    def test_eight_racing_promoters_leave_one_verdict_a_run_and_the_newest_data_current(
        self, store, tmp_path
    ):
        job = tiny.write_job(tmp_path, promote={"margin": 1})
        dates = [day(2), day(2), day(2), day(1)]
        runs = [evaluated(job, store, f"train.epochs={6 + at}", as_of=date) for at, date in enumerate(dates)]
        start = PRELOADED.Barrier(8)
        promoters = [
            PRELOADED.Process(target=_promote_with_the_others, args=(run.folder.uri, dict(os.environ), start))
            for run in runs * 2
        ]
        assert _exit_codes(promoters) == [0] * 8

        registry = Registry(store, "tiny")
        verdicts = {verdict.run: verdict for verdict in registry.verdicts()}
        assert len(registry.verdicts()) == len(runs)
        for run in runs:
            verdict = verdicts[store.relative(run.folder)]
            assert run.result("promote").summary["version"] == verdict.version
            assert verdict.promoted or (verdict.outcome, run.as_of) == ("outdated", day(1))
        for verdict in verdicts.values():
            if verdict.version and verdict.version > 1:  # It was judged against the one that it replaced.
                assert f"version {verdict.version - 1} (" in " ".join(verdict.reasons)
        assert registry.current().as_of == day(2)
        assert_whole(registry)
        assert_loads(registry.current())

    def test_a_promoter_killed_at_any_point_leaves_a_whole_registry_and_a_retry_ends_it(
        self, store, tmp_path
    ):
        job, registry = tiny.write_job(tmp_path, promote={"margin": 1}), Registry(store, "tiny")
        run_stage(evaluated(job, store), "promote")
        run, currents = evaluated(job, store, "train.epochs=7"), []
        for attempt in count():
            arguments = (run.folder.uri, dict(os.environ), attempt % 2 == 1)
            [code] = _exit_codes([PRELOADED.Process(target=_promote_and_die, args=arguments)])
            if code == 0:
                break
            assert code == -signal.SIGKILL
            assert attempt < 40
            assert_whole(registry)
            if (current := registry.current()).number not in currents:
                assert_loads(current)
            currents.append(current.number)

        assert currents == sorted(currents)
        assert set(currents) == {1, 2}
        assert [verdict.version for verdict in registry.verdicts()] == [1, 2]
        assert run.result("promote").summary["verdict"]["promoted"]
