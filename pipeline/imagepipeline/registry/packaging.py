"""Builds a version's folder in the store, and copies what a deployment needs out of it."""

import json
import platform
import uuid
from importlib import metadata

from imagepipeline.evaluation.files import METRICS, REPORT
from imagepipeline.evaluation.spreadsheets import write_csv
from imagepipeline.model.classifier import DESCRIPTION, HEAD, MODEL, TRAINED_ON, Classifier
from imagepipeline.registry.history import Registry
from imagepipeline.registry.version import ATTRIBUTION, CARD, MANIFEST, SAVED_MODEL, Threshold, Version
from imagepipeline.runs import Run
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_json, write_json
from imagepipeline_data.storage.store import read_summary

DEPLOYED = (MODEL, SAVED_MODEL, CARD, ATTRIBUTION)

_PACKAGES = ("imagepipeline", "tensorflow", "keras", "keras-hub", "pillow")


def package(run: Run, registry: Registry) -> Location:
    """The folder is named after the run, since its number is not known until the race for it is won."""
    trained, dataset = Classifier.open(run.output("train")), Dataset.open(run.output("preprocess"))

    def write(draft: Location) -> Json:
        from imagepipeline.model.serving import write_saved_model
        from imagepipeline.registry.card import model_card

        metrics = read_json(run.output("evaluate") / METRICS)
        for name in (MODEL, HEAD, DESCRIPTION, TRAINED_ON):
            if name != HEAD or trained.backbone_key:
                (trained.folder / name).copy_to(draft / name)
        threshold = Threshold(**metrics["threshold"]) if metrics["threshold"] else None
        write_saved_model(trained, draft / SAVED_MODEL, threshold)
        (dataset.folder / MANIFEST).copy_to(draft / MANIFEST)
        credits = dataset.manifest(["key", "page", "author", "licence", "label", "split", "sha1"])
        write_csv(draft / ATTRIBUTION, credits.sort_by("key"))
        facts = {
            "job": run.job.model_dump(mode="json"),
            "run": run.store.relative(run.folder),
            "as_of": run.as_of.isoformat(),
            "dataset": {"key": dataset.key, "images": dataset.summary["images"]},
            "code": code_version(),
            "metrics": read_summary(run.output("evaluate"))["metrics"],
            "threshold": metrics["threshold"],
            "details": run.details,
        }
        (draft / CARD).write_bytes(model_card(run, trained, facts, metrics).encode())
        return facts

    folder = run.pin(registry.folder / f"versions/{run.folder.name}")
    run.store.build(folder, write)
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


def export(version: Version, target: Location) -> None:
    """A new folder appears whole or not at all, so a server may watch for it."""
    entry = target.stat()
    if entry and (not entry.is_folder or target.entries()):
        raise UserError(f"{target} is in the way. Name a folder that is empty or does not exist yet.")
    draft = (target if entry else target.parent) / f".{target.name}-{uuid.uuid4().hex}"
    try:
        for name in DEPLOYED:
            (version.folder / name).copy_to(draft / name)
        version.report.copy_to(draft / REPORT)
        write_json(draft / "version.json", version.describe())
        if entry:
            for child in draft.entries():
                (draft / child.name).publish(target / child.name)
        elif not draft.publish(target):
            raise UserError(f"{target} appeared during the export. Name another folder.")
    finally:
        draft.remove()
