"""Makes sure that the store has a model's conversion. Only a missing one imports TensorFlow."""

from __future__ import annotations

import logging
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from imagepipeline.artifacts import conversions
from imagepipeline.artifacts.caches import stored_rows
from imagepipeline.artifacts.classifier import ONNX, Classifier
from imagepipeline.artifacts.conversions import BACKBONE, ConversionSummary
from imagepipeline.artifacts.exports import export_summary, key_of_files
from imagepipeline.artifacts.runs import Run
from imagepipeline.runtime.cpu import INT8_GRAPH, INT8_WEIGHTS
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.keys import key_of
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.progress import activity
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.outputs import Output

if TYPE_CHECKING:
    import keras

_CALIBRATION_PICTURES = 64
_CONVERTERS = ("tensorflow", "tf2onnx", "onnxruntime", "openvino")

log = logging.getLogger(__name__)


def ensure_backbone(run: Run) -> None:
    """Converts the run's frozen backbone, and calibrates it if the job asks for int8."""
    export = run.output("export")
    key = str(export_summary(export).backbone_key)

    def backbone() -> keras.Model:
        from imagepipeline.model.network import load_network

        return load_network(export).get_layer("backbone")

    if run.job.model.precision == "float32":
        _backbone(run, key, backbone)
        return
    folder = run.pin(conversions.int8_folder(run.store, key, run.job.name))
    run.store.build(folder, lambda draft: _calibrate(run, _backbone(run, key, backbone), draft))


def ensure_onnx(run: Run, classifier: Classifier) -> Output | None:
    """Returns the folder with the classifier's `model.onnx`, or None if it cannot have one."""
    if own := conversions.onnx_of(classifier):
        return own

    def backbone(model: keras.Model) -> bytes:
        from imagepipeline.runtime.to_onnx import NotConvertible, backbone_to_onnx

        if (key := classifier.quantized_from or classifier.backbone_key) is None:
            return backbone_to_onnx(model)
        shared = _backbone(run, key, lambda: model)
        if not (shared and shared.has(BACKBONE)):
            raise NotConvertible(_refusal(shared))
        return shared.read_bytes(BACKBONE)

    folder = conversions.classifier_folder(run.store, classifier)
    _ensure(run, folder, ONNX, None, lambda: whole_onnx(classifier, backbone))
    return conversions.onnx_of(classifier, run.store)


def whole_onnx(classifier: Classifier, convert: Callable[[keras.Model], bytes] | None = None) -> bytes:
    """Raises NotConvertible. `convert` may know a quicker way to the backbone's ONNX."""
    from imagepipeline.model.network import above_backbone, shared_model
    from imagepipeline.runtime.to_onnx import backbone_to_onnx, with_head

    model = shared_model(classifier)
    backbone = (convert or backbone_to_onnx)(model.get_layer("backbone"))
    return with_head(backbone, above_backbone(model), classifier.novelty())


def missing_converter() -> str | None:
    return next((name for name in _CONVERTERS if not find_spec(name)), None)


def _backbone(run: Run, key: str, backbone: Callable[[], keras.Model]) -> Output | None:
    def convert() -> bytes:
        from imagepipeline.runtime.to_onnx import backbone_to_onnx

        return backbone_to_onnx(backbone())

    return _ensure(run, conversions.backbone_folder(run.store, key), BACKBONE, key, convert)


def _ensure(
    run: Run, folder: Location, file: str, backbone_key: str | None, convert: Callable[[], bytes]
) -> Output | None:
    def write(draft: Location) -> ConversionSummary:
        import tensorflow as tf

        from imagepipeline.runtime.to_onnx import NotConvertible

        try:
            with activity(f"making {file}"), tf.device("/CPU:0"):  # The cards are the trainers'.
                (draft / file).write_bytes(convert())
        except NotConvertible as refusal:
            return ConversionSummary(backbone_key=backbone_key, refusal=str(refusal))
        return ConversionSummary(backbone_key=backbone_key)

    output = run.store.finished(run.pin(folder))
    if not output and not missing_converter():
        output = run.store.build(folder, write)
    if not (output and output.has(file)):
        log.warning("There will be no %s, so this model stays on TensorFlow: %s", file, _refusal(output))
    return output


def _refusal(output: Output | None) -> str:
    if output is None:
        return f"{missing_converter()} is not installed. It comes with the `train` extra"
    return str(output.summary_as(ConversionSummary).refusal)


def _calibrate(run: Run, converted: Output | None, draft: Location) -> ConversionSummary:
    from imagepipeline.runtime.to_int8 import write_int8

    if not (converted and converted.has(BACKBONE)):
        raise UserError(
            f"int8 needs a backbone that converts to ONNX, and this one does not: {_refusal(converted)}. "
            "Set model.precision to float32."
        )
    dataset = Dataset.open(run.output("preprocess"))
    cache = picture_cache(run.store, dataset.recipe)
    run.pin(cache.folder)
    sample = dataset.split("train", ["sha1"]).sort_by("sha1")["sha1"][:_CALIBRATION_PICTURES]
    log.info("Calibrating int8 on %d training pictures, once for this model", len(sample))
    with activity("calibrating int8"):
        write_int8(converted, [pixels(jpeg) for jpeg in cache.read(stored_rows(cache, sample))], draft)
    key = key_of(key_of_files([draft / INT8_GRAPH, draft / INT8_WEIGHTS]), dataset.recipe.key)
    return ConversionSummary(backbone_key=key)
