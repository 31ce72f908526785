"""Builds a version's folder in the store."""

import json
import platform
from importlib import metadata

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    DESCRIPTION,
    HEAD_WEIGHTS,
    INT8,
    MODEL,
    OUT_OF_FOLD,
    TRAINED_ON,
    WARM_START_HEAD,
    Classifier,
    write_trained_on,
)
from imagepipeline.artifacts.evaluations import metrics_of
from imagepipeline.artifacts.jobs import redact
from imagepipeline.artifacts.novelty import NOVELTY
from imagepipeline.artifacts.runs import PICTURES, Run
from imagepipeline.artifacts.versions import CARD, SAMPLE, DatasetFacts, VersionFacts
from imagepipeline.packaging.sample import sample_records
from imagepipeline.runtime.converting import ensure_converted
from imagepipeline_data.dataset import MANIFEST, MANIFEST_SCHEMA, Dataset
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, read_table, write_table

_PACKAGES = ("imagepipeline", "tensorflow", "keras", "keras-hub", "pillow", "onnxruntime", "openvino")
_FROM_THE_TRAINING = (
    *(DESCRIPTION, ARCHITECTURE, HEAD_WEIGHTS, MODEL, INT8),
    *(NOVELTY, OUT_OF_FOLD, WARM_START_HEAD),
)
_LEFT_OUT_OF_THE_MANIFEST = ["fingerprint", "shard", "offset", "length"]
"""The ledger has the fingerprints, and the shards do not outlive their run."""


def package(run: Run) -> Location:
    """The folder is named after the run, since its number is not known until the race for it is won."""
    trained, dataset = Classifier.open(run.output("train")), Dataset.open(run.output("preprocess"))

    def write(draft: Location) -> VersionFacts:
        from imagepipeline.packaging.card import model_card

        metrics, files = metrics_of(run), trained.files
        for name in filter(files.has, _FROM_THE_TRAINING):
            files.copy_to(name, draft / name)
        for graph in ensure_converted(run, trained) or ():
            if layout.CONVERSIONS.holding(run.store, graph.files.folder):  # A stored backbone stays shared.
                graph.files.copy_to(graph.name, draft / graph.name)
        manifest = dataset.manifest(
            [name for name in MANIFEST_SCHEMA.names if name not in _LEFT_OUT_OF_THE_MANIFEST]
        )
        write_table(draft / MANIFEST, manifest)
        write_trained_on(draft, read_table(trained.folder / TRAINED_ON), run.job.name)
        write_table(draft / SAMPLE, sample_records(run.folder / PICTURES, manifest))
        job, hidden = redact(run.job)
        if hidden:
            run.store.replace(
                layout.SECRETS.at(run.store, *place), hidden.protected_for(run.store), private=True
            )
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
        )
        (draft / CARD).write_bytes(model_card(run, trained, facts, metrics).encode())
        return facts

    place = run.job.name, run.folder.name
    folder = run.pin(layout.VERSIONS.at(run.store, *place))
    run.store.build(folder, write).check()  # It may have waited here since a run was killed.
    return folder


def code_version() -> Json:
    """Returns the releases, and the commit if ImagePipeline was installed from git."""
    installed = {name: each for name in _PACKAGES for each in metadata.distributions(name=name)}
    origin = installed["imagepipeline"].read_text("direct_url.json") if "imagepipeline" in installed else None
    return {
        "python": platform.python_version(),
        **{name: each.version for name, each in installed.items()},
        "commit": json.loads(origin or "{}").get("vcs_info", {}).get("commit_id"),
    }
