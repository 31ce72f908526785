"""Export: the network's architecture and initial weights, checked against the dataset."""

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.exports import ExportSummary, export_key
from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.model.origins import find_origin
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.storage import Location


def run(run: Run) -> StageResult:
    dataset, settings = Dataset.open(run.output("preprocess")), run.job.model
    origin = find_origin(settings.warm_start, run.store) if settings.warm_start else None

    def write(draft: Location) -> ExportSummary:
        from imagepipeline.model.building import write_network

        return write_network(run, dataset.recipe, dataset.classes, origin, draft)

    warm_start = (origin.key, origin.classifier and dataset.classes) if origin else None
    key = export_key(run.job, dataset.recipe, len(dataset.classes), warm_start)
    output = run.store.build(run.pin(layout.EXPORTS.at(run.store, key)), write)
    return StageResult(output.folder, {"model": output.summary_as(ExportSummary).as_json()})
