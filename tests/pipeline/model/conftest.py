import itertools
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
    from imagepipeline.model.building import write_network
    from imagepipeline.model.network import load_network
    from imagepipeline.model.origins import find_origin
    from imagepipeline.model.resolve import resolve_model

    numbers = itertools.count()

    def export(model, classes="abc", **sections):
        document = {"name": "pets", "source": {"folder": "photos"}, "model": model, **sections}
        job = resolve_model(parse_job(document, base=tmp_path), store)
        run = Run(store, store / "runs/pets/1", job, datetime.now(UTC), (), {})
        origin = job.model.warm_start and find_origin(job.model.warm_start, store)
        output = store.build(
            store / f"exports/{next(numbers)}",
            lambda draft: write_network(run, job.image, list(classes), origin, draft),
        )
        return Exported(load_network(output.folder), output.summary, output.folder)

    return export


@pytest.fixture
def as_json(tmp_path):
    """The `model` section for a Keras model's architecture."""

    def as_json(model, **settings):
        (tmp_path / "model.json").write_text(model.to_json())
        return {"json": "model.json", **settings}

    return as_json
