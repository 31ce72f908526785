"""Conversions: backbones and classifiers in the forms that run without TensorFlow."""

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import ONNX, Classifier
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.outputs import Output

BACKBONE = "backbone.onnx"
"""From `pixels` to `features`."""

CONVERTER_VERSION = 1
"""Raise this when more models convert, or a converted one was wrong."""


class ConversionSummary(Document):
    backbone_key: str | None = None
    """For a backbone, the feature cache that it fills."""
    refusal: str | None = None
    """Why the model does not convert. The folder then holds nothing else."""


def backbone_folder(store: Store, backbone_key: str) -> Location:
    return layout.CONVERSIONS.at(store, key_of(CONVERTER_VERSION, backbone_key))


def int8_folder(store: Store, backbone_key: str, name: str) -> Location:
    """A model is calibrated on its own pictures, once, so that its retrainings find their features."""
    return layout.CONVERSIONS.at(store, key_of("int8", backbone_key, name))


def classifier_folder(store: Store, classifier: Classifier) -> Location:
    key = key_of(CONVERTER_VERSION, classifier.identity, classifier.temperature)
    return layout.CONVERSIONS.at(store, key)


def converted_backbone(run: Run) -> Output | None:
    """Returns the run's frozen backbone in the job's precision, if that has been converted."""
    if (key := export_summary(run.output("export")).backbone_key) is None:
        return None
    if run.job.model.precision == "int8":
        return Output.open(int8_folder(run.store, key, run.job.name))
    return _holding(BACKBONE, run.store, backbone_folder(run.store, key))


def backbone_key_of(run: Run) -> str | None:
    """Names the features that the run's head learns from. It is None if the backbone is trainable."""
    key = export_summary(run.output("export")).backbone_key
    if key is None or run.job.model.precision == "float32":
        return key
    return Output.open(int8_folder(run.store, key, run.job.name)).summary_as(ConversionSummary).backbone_key


def onnx_of(classifier: Classifier, store: Store | None = None) -> Output | None:
    """Returns the folder with the classifier's `model.onnx`: its own, or else a conversion in the store."""
    if (own := classifier.files).has(ONNX):
        return own
    return _holding(ONNX, store, classifier_folder(store, classifier)) if store else None


def _holding(file: str, store: Store, folder: Location) -> Output | None:
    output = store.finished(folder)
    return output if output and output.has(file) else None
