"""Builds a version's folder in the store, and copies what a deployment needs out of it."""

import json
import logging
import platform
import uuid
from importlib import metadata

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import DESCRIPTION, HEAD, INT8, MODEL, ONNX, TRAINED_ON, Classifier
from imagepipeline.artifacts.conversions import onnx_of
from imagepipeline.artifacts.evaluations import LINKED_FROM_REPORT, REPORT, metrics_of
from imagepipeline.artifacts.jobs import redact
from imagepipeline.artifacts.novelty import NOVELTY
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import (
    ATTRIBUTION,
    CARD,
    EXPORTED,
    SAVED_MODEL,
    DatasetFacts,
    Version,
    VersionFacts,
)
from imagepipeline.runtime.converting import ensure_onnx, missing_converter, whole_onnx
from imagepipeline.spreadsheets import write_csv
from imagepipeline_data.dataset import MANIFEST, Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import EXPORTED_FORMAT, Json
from imagepipeline_data.storage.outputs import Output

_PACKAGES = ("imagepipeline", "tensorflow", "keras", "keras-hub", "pillow", "onnxruntime", "openvino")

log = logging.getLogger(__name__)


def package(run: Run) -> Location:
    """The folder is named after the run, since its number is not known until the race for it is won."""
    trained, dataset = Classifier.open(run.output("train")), Dataset.open(run.output("preprocess"))

    def write(draft: Location) -> VersionFacts:
        from imagepipeline.packaging.agreement import measure_agreement
        from imagepipeline.packaging.card import model_card
        from imagepipeline.runtime.serving import write_saved_model

        metrics = metrics_of(run)
        decision = metrics.decision(trained.classes)
        for name in (MODEL, DESCRIPTION, TRAINED_ON, *filter(trained.files.has, (HEAD, INT8, NOVELTY))):
            trained.files.copy_to(name, draft / name)
        if onnx := ensure_onnx(run, trained):
            onnx.copy_to(ONNX, draft / ONNX)
        write_saved_model(trained, draft / SAVED_MODEL, decision)
        Output.open(dataset.folder).copy_to(MANIFEST, draft / MANIFEST)
        credits = dataset.manifest(["key", "page", "author", "licence", "label", "split", "sha1"])
        write_csv(draft / ATTRIBUTION, credits.sort_by("key"))
        job, hidden = redact(run.job)
        if hidden:
            run.store.replace(layout.SECRETS.at(run.store, *place), hidden.encode(), private=True)
        facts = VersionFacts(
            job=job,
            has_secrets=hidden is not None,
            run=run.store.relative(run.folder),
            as_of=run.as_of.isoformat(),
            dataset=DatasetFacts(key=dataset.key, images=dataset.summary.images),
            code=code_version(),
            metrics=metrics.headlines,
            threshold=metrics.threshold,
            thresholds=metrics.thresholds,
            unknown=metrics.unknown,
            details=run.details,
            agreement=measure_agreement(run, trained, decision, onnx, draft / SAVED_MODEL),
        )
        (draft / CARD).write_bytes(model_card(run, trained, facts, metrics, has_onnx=bool(onnx)).encode())
        return facts

    place = run.job.name, run.folder.name
    folder = run.pin(layout.VERSIONS.at(run.store, *place))
    run.store.build(folder, write).check()  # It may have waited here since a run was killed.
    return folder


def code_version() -> Json:
    """Releases, and the commit if ImagePipeline was installed from git."""
    installed = {name: each for name in _PACKAGES for each in metadata.distributions(name=name)}
    origin = installed["imagepipeline"].read_text("direct_url.json") if "imagepipeline" in installed else None
    return {
        "python": platform.python_version(),
        **{name: each.version for name, each in installed.items()},
        "commit": json.loads(origin or "{}").get("vcs_info", {}).get("commit_id"),
    }


def deployed(version: Version) -> list[str]:
    """Returns the files and folders that a deployment needs. None says anything of a single picture."""
    return [MODEL, SAVED_MODEL, CARD, *filter(version.files.has, (ONNX, INT8, NOVELTY))]


def export(version: Version, target: Location, *, model_only: bool = False) -> None:
    """A new folder appears whole or not at all. In an existing one, and on S3, `version.json` comes last."""
    entry = target.stat()
    if entry and (not entry.is_folder or target.entries()):
        raise UserError(f"{target} is in the way. Name a folder that is empty or does not exist yet.")
    version.check(quick=True)
    file_by_file = entry or target.is_on_s3
    draft = (target if file_by_file else target.parent) / f".{target.name}-{uuid.uuid4().hex}"
    try:
        for name in (*deployed(version), DESCRIPTION):
            version.files.copy_to(name, draft / name)
        if not version.files.has(ONNX):
            _add_onnx(version, draft)
        if not model_only:
            _add_records(version, draft)
        described = {"format": EXPORTED_FORMAT, **version.describe()}
        (draft / EXPORTED).write_bytes(json.dumps(described, indent=1).encode())
        if file_by_file:
            for child in sorted(draft.entries(), key=lambda each: each.name == EXPORTED):
                (draft / child.name).publish(target / child.name)
        elif not draft.publish(target):
            raise UserError(f"{target} appeared during the export. Name another folder.")
    finally:
        draft.remove()


def _add_records(version: Version, draft: Location) -> None:
    """Adds the files that list or show pictures."""
    for name in (ATTRIBUTION, TRAINED_ON):
        version.files.copy_to(name, draft / name)
    verdict = Output.open(version.report.parent)
    for name in (REPORT, *filter(verdict.has, LINKED_FROM_REPORT)):  # A repair may have dropped one.
        verdict.copy_to(name, draft / name)


def _add_onnx(version: Version, draft: Location) -> None:
    """Converts a version from before ONNX. Whoever exports may have no right to write to the store."""
    if stored := onnx_of(version.classifier, version.store):
        stored.copy_to(ONNX, draft / ONNX)
    elif missing := missing_converter():
        log.warning("The export has no %s: converting needs %s, from the `train` extra.", ONNX, missing)
        return
    else:
        from imagepipeline.packaging.card import onnx_section
        from imagepipeline.runtime.to_onnx import NotConvertible

        try:
            (draft / ONNX).write_bytes(whole_onnx(version.classifier))
        except NotConvertible as refusal:
            log.warning("The export has no %s: %s", ONNX, refusal)
            return
    (draft / CARD).write_bytes(version.files.read_bytes(CARD) + b"\n" + onnx_section().encode())
