"""Conversions: backbones and heads in the forms that run without TensorFlow."""

from importlib import metadata
from typing import NamedTuple

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.backbones import backbone_folder, damage_in
from imagepipeline.artifacts.classifier import BACKBONE_ONNX, HEAD_ONNX, INT8, ONNX, Classifier
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.outputs import Output

CONVERTER_VERSION = 2
"""Raise this when more models convert, or a converted one was wrong."""
_CONVERTERS = ("keras", "onnxruntime", "openvino", "tensorflow", "tf2onnx")


class NotConvertible(Exception):
    """The model has an operation that a converter lacks, or would compute otherwise. No retry helps."""


class ConversionSummary(Document):
    backbone_key: str | None = None
    """For a calibration, the key of its int8 backbone."""
    refusal: str | None = None
    """Why the model does not convert. The folder then holds nothing else."""


class GraphFile(NamedTuple):
    """Where a backbone or a head is. `model.onnx` has both, and `int8` is a folder."""

    files: Output
    name: str

    def read_bytes(self) -> bytes:
        return self.files.read_bytes(self.name)


class Converted(NamedTuple):
    backbone: GraphFile
    head: GraphFile


def calibration_folder(store: Store, backbone_key: str, name: str) -> Location:
    """A model is calibrated on its own pictures, once, so that its retrainings find their features."""
    return layout.CONVERSIONS.at(store, key_of("int8", backbone_key, name))


def classifier_folder(store: Store, classifier: Classifier) -> Location:
    """Holds a classifier's head, and also its backbone unless that is a stored one."""
    key = key_of(CONVERTER_VERSION, classifier.identity, classifier.temperature)
    return layout.CONVERSIONS.at(store, key)


def refusal_folder(store: Store, conversion: Location) -> Location:
    """A refusal holds only for the releases of the converters that gave it."""
    releases = [each.version for name in _CONVERTERS for each in metadata.distributions(name=name)]
    return layout.CONVERSIONS.at(store, key_of(CONVERTER_VERSION, conversion.name, releases))


def backbone_key_of(run: Run) -> str | None:
    """Names the features that the run's head learns from. It is None if the backbone is trainable."""
    key = export_summary(run.output("export")).backbone_key
    if key is None or run.job.model.precision == "float32":
        return key
    calibration = Output.open(calibration_folder(run.store, key, run.job.name))
    return calibration.summary_as(ConversionSummary).backbone_key


def converted_backbone(store: Store, key: str, precision: str) -> GraphFile | None:
    if precision == "int8":
        return GraphFile(Output.open(backbone_folder(store, "int8", key)), INT8)
    folder = backbone_folder(store, "onnx", key)
    return None if damage_in(folder, quick=True) else GraphFile(Output.open(folder), BACKBONE_ONNX)


def int8_of(classifier: Classifier) -> GraphFile | None:
    if not classifier.quantized_from:
        return None
    stored = classifier.stored_backbones().get("int8")
    return GraphFile(Output.open(stored) if stored else classifier.files, INT8)


def find_converted(classifier: Classifier, conversion: Output | None = None) -> Converted | None:
    """Looks in its own folder, then in `conversion` or else the store's, and then at its stored backbone."""
    store, places = classifier.store, [classifier.files]

    def first(*names: str) -> GraphFile | None:
        return next((GraphFile(files, name) for files in places for name in names if files.has(name)), None)

    if not first(HEAD_ONNX, ONNX):
        conversion = conversion or (store.finished(classifier_folder(store, classifier)) if store else None)
        places += [conversion] if conversion else []
    if not (head := first(HEAD_ONNX, ONNX)):
        return None
    backbone, stored = int8_of(classifier) or first(BACKBONE_ONNX, ONNX), classifier.stored_backbones()
    if not backbone and "onnx" in stored:  # Its loss is damage, since the version was packaged with it.
        backbone = GraphFile(Output.open(stored["onnx"]), BACKBONE_ONNX)
    elif not backbone and store and classifier.backbone_key:
        backbone = converted_backbone(store, classifier.backbone_key, "float32")
    return Converted(backbone, head) if backbone else None
