"""Mirrors runs and versions to MLflow. The store stays the truth, so MLflow being down stops nothing."""

import importlib.util
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from imagepipeline.artifacts.evaluations import LINKED_FROM_REPORT, REPORT, VERDICT
from imagepipeline.artifacts.history import Verdict
from imagepipeline.artifacts.metrics import METRICS
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.trainings import epochs_of
from imagepipeline.artifacts.versions import Version
from imagepipeline.packaging.export import export, public_text
from imagepipeline.spec import Job
from imagepipeline.spec.promote import MlflowSettings
from imagepipeline_data.credentials import without_credentials
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_json
from imagepipeline_data.storage.leases import hold
from imagepipeline_data.storage.outputs import Output

ALIAS = "current"
VERSION_TAG = "imagepipeline.version"
_KEY_TAG = "imagepipeline.key"

log = logging.getLogger(__name__)


def log_run(run: Run, verdict: Verdict, settings: MlflowSettings) -> None:
    registry = Registry(run.store, run.job.name)
    with _client(registry, settings) as client:
        epochs = epochs_of(run.output("train"))
        _log_verdict(client, registry, settings, verdict, run.job, epochs)
        _log_current_version(client, registry, settings)


def log_rollback(registry: Registry, settings: MlflowSettings) -> None:
    if not importlib.util.find_spec("mlflow"):
        log.warning("MLflow is not installed here, so its alias will move only with the next run.")
        return
    with _client(registry, settings) as client:
        _log_current_version(client, registry, settings)


@contextmanager
def _client(registry: Registry, settings: MlflowSettings) -> Iterator[Any]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # Its own default waits four minutes.
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    with hold(registry.store, f"mlflow/{registry.name}"):
        try:
            yield MlflowClient(settings.tracking_uri, settings.tracking_uri)
        except (MlflowException, OSError) as error:
            log.warning("MLflow was not updated. The next run will send the current version. %s", error)


def _log_verdict(
    client: Any,
    registry: Registry,
    settings: MlflowSettings,
    verdict: Verdict,
    job: Job,
    epochs: list[Json],
) -> Any:
    """The MLflow run of this verdict. One that was cut short is taken up again."""
    from mlflow.entities import Metric, Param

    name, key = settings.experiment or registry.name, key_of(verdict.run)
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    tags = {_KEY_TAG: key, "imagepipeline.run": verdict.run, "imagepipeline.outcome": verdict.outcome}
    files = Output.open((registry.store / verdict.report).parent)
    reasons = verdict.reasons if settings.with_records else _without_notes(verdict.reasons, files)
    tags["mlflow.note.content"] = without_credentials("\n\n".join(reasons))
    earlier = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
    info = (
        earlier[0] if earlier else client.create_run(experiment, tags=tags, run_name=_last(verdict.run))
    ).info
    if info.status == "FINISHED":
        return info
    curves = [
        (name, epoch[name], step)
        for step, epoch in enumerate(epochs, 1)
        for name in ("loss", "accuracy", "validation_loss", "validation_accuracy")
        if epoch.get(name) is not None
    ]
    scores = [(f"test_{name}", getattr(verdict, name), 0) for name in ("accuracy", "balanced_accuracy")]
    at = int(verdict.at.timestamp() * 1000)
    sections = job.model_dump(mode="json", include={"image", "model", "train"}, exclude_none=True)
    client.log_batch(
        info.run_id,
        metrics=[Metric(name, value, at, step) for name, value, step in curves + scores if value is not None],
        params=[
            Param(f"{section}.{setting}", str(value) if settings.with_records else _without_folders(value))
            for section, values in sections.items()
            for setting, value in values.items()
        ],
    )
    records = (REPORT, *LINKED_FROM_REPORT) if settings.with_records else ()
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        for name in filter(files.has, (METRICS, *records)):
            Path(scratch, name).write_bytes(public_text(files, name))
        client.log_artifacts(info.run_id, scratch)
    client.set_terminated(info.run_id)
    return info


def _log_current_version(client: Any, registry: Registry, settings: MlflowSettings) -> None:
    """MLflow numbers versions itself, so ours is a tag."""
    history = registry.history()
    if history.current is None:
        return
    version = registry.version_in(history)
    key = key_of(version.facts.run)
    known = client.search_model_versions(f"name = '{registry.name}' and tags.`{_KEY_TAG}` = '{key}'")
    if known:
        mirrored = known[0]
    else:
        info = _log_verdict(client, registry, settings, history.promotions[version.number], version.job, [])
        mirrored = _register(client, version, info, key, settings)
    client.set_registered_model_alias(registry.name, ALIAS, mirrored.version)


def _register(client: Any, version: Version, run: Any, key: str, settings: MlflowSettings) -> Any:
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        export(version, Location.parse(scratch), with_records=settings.with_records)
        client.log_artifacts(run.run_id, scratch, "model")
    if not client.search_registered_models(f"name = '{version.name}'"):
        client.create_registered_model(version.name)
    tags = {_KEY_TAG: key, VERSION_TAG: str(version.number)}
    return client.create_model_version(version.name, f"{run.artifact_uri}/model", run.run_id, tags=tags)


def _without_notes(reasons: Sequence[str], files: Output) -> list[str]:
    """Leaves out what the gate only noted, since a note about the source may name its files."""
    checks = read_json(files.folder / VERDICT).get("checks", []) if files.has(VERDICT) else []
    judged = [each["reason"] for each in checks if each["result"] != "noted"]
    return [reasons[0], *(each for each in reasons[1:] if any(map(each.startswith, judged)))]


def _without_folders(value: object) -> str:
    return re.sub(r"""(?:(?:hdfs|s3)://|(?<![^\s'"])/)[^'"]*/""", "", str(value))


def _last(path: str) -> str:
    return path.rpartition("/")[2]
