"""The model card: what somebody who deploys a version must know without ImagePipeline at hand."""

import json
import zipfile
from functools import partial
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined

from imagepipeline.artifacts.classifier import MODEL, Classifier
from imagepipeline.artifacts.metrics import Metrics
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import VersionFacts
from imagepipeline.model.origins import has_plain_ancestor


def model_card(
    run: Run, classifier: Classifier, facts: VersionFacts, metrics: Metrics, *, has_onnx: bool
) -> str:
    with (classifier.folder / MODEL).open() as stream, zipfile.ZipFile(stream) as archive:
        needs_keras_hub = b'"keras_hub' in archive.read("config.json")
    return (
        _templates()
        .get_template("card.md")
        .render(
            job=run.job,
            classifier=classifier,
            facts=facts.as_json(),
            metrics=metrics,
            cut=facts.threshold
            if facts.threshold and facts.threshold.applies_among(classifier.classes)
            else None,
            needs_keras_hub=needs_keras_hub,
            has_onnx=has_onnx,
            may_know_test_pictures=has_plain_ancestor(run.job.model.warm_start, run.store),
        )
    )


def onnx_section() -> str:
    return _templates().get_template("onnx.md").render()


def _templates() -> Environment:
    """Class names are the only free text, and the card writes them as JSON in code blocks."""
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["json"] = partial(json.dumps, ensure_ascii=False)
    templates.globals["example"] = (
        resources.files(__package__).joinpath("card_example.py").read_text().strip()
    )
    return templates
