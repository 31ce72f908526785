"""The model card: what somebody who deploys a version must know without ImagePipeline at hand.

A version stores the part about the model. An export adds the part about the forms that it has.
"""

import re
import zipfile
from importlib import resources
from pathlib import Path

from imagepipeline.artifacts.classifier import MODEL, Classifier
from imagepipeline.artifacts.metrics import Metrics
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import CARD, Version, VersionFacts
from imagepipeline.gate.shortcuts import described
from imagepipeline.model.backbones import licence_of
from imagepipeline.model.origins import has_plain_ancestor
from imagepipeline.packaging.forms import Forms
from imagepipeline.report.markup import table_cell
from imagepipeline.report.rendering import templates
from imagepipeline_data.storage.documents import Json

_ABOUT_FORMS = re.compile(r"^## (Which form to use|`saved_model/`)", re.MULTILINE)
"""Where that part began in formats 2 and 1, whose versions stored their forms."""


def model_card(run: Run, classifier: Classifier, facts: VersionFacts, metrics: Metrics) -> str:
    applies = facts.threshold and facts.threshold.applies_among(classifier.classes)
    card, model = templates(__package__).get_template("card.md"), run.job.model
    return card.render(
        job=run.job,
        classifier=classifier,
        facts=facts.as_json(),
        metrics=metrics,
        shortcut=metrics.shortcuts and described(metrics.shortcuts, table_cell),
        licence=licence_of(model.backbone_name) if model.backbone_name and model.pretrained else None,
        cut=facts.threshold if applies else None,
        may_know_test_pictures=has_plain_ancestor(run.job.model.warm_start, run.store),
    )


def exported_card(version: Version, forms: Forms, code: Json, folder: Path) -> str:
    """`code` has the releases that wrote the forms in `folder`."""
    needs_keras_hub = False
    if MODEL in forms.agreement:
        with zipfile.ZipFile(folder / MODEL) as archive:
            needs_keras_hub = b'"keras_hub' in archive.read("config.json")
    about_forms = templates(__package__).get_template("forms.md")
    about_model = _ABOUT_FORMS.split(version.files.read_bytes(CARD).decode())[0]
    return f"{about_model.rstrip()}\n\n" + about_forms.render(
        classifier=version.classifier,
        forms=forms,
        code=code,
        needs_keras_hub=needs_keras_hub,
        example=resources.files(__package__).joinpath("card_example.py").read_text().strip(),
    )
