from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from imagepipeline.artifacts.runs import Run
from imagepipeline.spec import parse_job


class Exported(NamedTuple):
    network: object
    summary: dict
    folder: object

    @property
    def backbone(self):
        return self.network.get_layer("backbone")


@pytest.fixture
def export(store, tmp_path):
    """Does the export stage's work for a `model` section, with no pictures to ingest or decode first."""
    from imagepipeline.model.network import load_network
    from imagepipeline.model.resolve import resolve_model
    from imagepipeline.stages.export import export_network

    def export(model, classes="abc", **sections):
        document = {"name": "pets", "source": {"folder": "photos"}, "model": model, **sections}
        job = resolve_model(parse_job(document, base=tmp_path), store)
        run = Run(store, store / "runs/pets/1", job, datetime.now(UTC), (), {})
        result = export_network(run, job.image, tuple(classes))
        return Exported(load_network(result.output), result.summary["model"], result.output)

    return export


@pytest.fixture
def as_json(tmp_path):
    """The `model` section for a Keras model's architecture."""

    def as_json(model, **settings):
        (tmp_path / "model.json").write_text(model.to_json())
        return {"json": "model.json", **settings}

    return as_json
