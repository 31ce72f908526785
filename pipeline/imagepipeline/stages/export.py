"""Export: the network's architecture and initial weights, checked against the dataset."""

from imagepipeline.hooks import code_key
from imagepipeline.model.origins import Origin, find_origin, key_of_files
from imagepipeline.runs import Outcome, Run
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json

BUILDER_VERSION = 1
"""Raise this when the same settings would give another network, so that exports start afresh."""


def run(run: Run) -> Outcome:
    dataset, settings = Dataset.open(run.output("preprocess")), run.job.model
    origin = find_origin(settings.warm_start, run.store) if settings.warm_start else None

    def write(draft: Location) -> Json:
        from imagepipeline.model.building import write_network

        return write_network(run, dataset.recipe, dataset.classes, origin, draft)

    output = run.pin(run.store / f"exports/{_key(run, dataset, origin)}")
    return Outcome(output, {"model": run.store.build(output, write)})


def _key(run: Run, dataset: Dataset, origin: Origin | None) -> str:
    """Files count by their content. The pictures do not count, so a retraining reuses the export."""
    job, settings = run.job, run.job.model
    return key_of(
        BUILDER_VERSION,
        settings.backbone_name,
        settings.model_dump(exclude={"backbone", "json_file", "weights", "warm_start"}),
        [key_of_files(_files_at(path)) if path else None for path in (settings.json_file, settings.weights)],
        code_key(job, [settings.factory]) if settings.factory else None,
        (origin.key, origin.classifier and dataset.classes) if origin else None,
        dataset.recipe.key,
        len(dataset.classes),
        job.train.seed,
    )


def _files_at(path: str) -> list[Location]:
    location = Location.parse(path)
    if (entry := location.stat()) and entry.is_folder:
        return [location / each.name for each in location.entries() if not each.is_folder]
    return [location]
