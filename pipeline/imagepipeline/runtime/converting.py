"""Makes sure that the store has a model's conversion. A stored backbone is converted once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from imagepipeline.artifacts import backbones, conversions
from imagepipeline.artifacts.caches import stored_rows
from imagepipeline.artifacts.classifier import BACKBONE_ONNX, HEAD_ONNX, INT8, Classifier
from imagepipeline.artifacts.conversions import ConversionSummary, Converted, NotConvertible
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

_CALIBRATION_PICTURES = 64

log = logging.getLogger(__name__)


def ensure_backbone(run: Run) -> None:
    """Converts the run's frozen backbone, and calibrates it if the job asks for int8."""
    store, key = run.store, str(export_summary(run.output("export")).backbone_key)
    if run.job.model.precision == "float32":
        with _staying_on_tensorflow():
            _stored_onnx(run, key)
        return
    folder = run.pin(conversions.calibration_folder(store, key, run.job.name))
    calibration = store.build(folder, lambda draft: _calibrate(run, key, draft))

    def copy(draft: Location) -> ConversionSummary:
        calibration.copy_to(INT8, draft / INT8)
        return ConversionSummary()

    int8_key = str(calibration.summary_as(ConversionSummary).backbone_key)
    backbones.ensure_stored(store, run.pin(backbones.backbone_folder(store, "int8", int8_key)), copy)


def ensure_converted(run: Run, classifier: Classifier) -> Converted | None:
    """Returns None for a classifier that does not convert."""
    if classifier.store != run.store:  # An exported folder has all that it will ever have.
        return conversions.find_converted(classifier)
    folder, stored = conversions.classifier_folder(run.store, classifier), classifier.stored_backbones()
    for each in stored.values():
        run.pin(each)

    def write(draft: Location) -> ConversionSummary:
        return write_conversion(classifier, draft, with_backbone=not (stored or classifier.quantized_from))

    with _staying_on_tensorflow():
        if stored and not classifier.quantized_from:
            _stored_onnx(run, str(classifier.backbone_key))
        run.pin(folder)
        if not conversions.find_converted(classifier):
            _unless_refused(run, folder, lambda: run.store.build(folder, write))
    return conversions.find_converted(classifier)


def write_conversion(classifier: Classifier, folder: Location, *, with_backbone: bool) -> ConversionSummary:
    """Raises NotConvertible. A linear head needs no TensorFlow."""
    from imagepipeline.runtime.graphs import linear_head_to_onnx

    if classifier.has_linear_head:
        (folder / HEAD_ONNX).write_bytes(linear_head_to_onnx(classifier))
    if with_backbone or not classifier.has_linear_head:
        from imagepipeline.model.network import above_backbone, shared_model
        from imagepipeline.model.placement import on_the_cpu
        from imagepipeline.runtime.to_onnx import backbone_to_onnx, head_to_onnx

        with activity("converting the model to ONNX"), on_the_cpu():
            model = shared_model(classifier)
            if with_backbone:
                (folder / BACKBONE_ONNX).write_bytes(backbone_to_onnx(model.get_layer("backbone")))
            if not classifier.has_linear_head:
                (folder / HEAD_ONNX).write_bytes(head_to_onnx(above_backbone(model)))
    return ConversionSummary()


def _stored_onnx(run: Run, key: str) -> Output:
    def write(draft: Location) -> ConversionSummary:
        from imagepipeline.model.network import load_backbone
        from imagepipeline.model.placement import on_the_cpu
        from imagepipeline.runtime.to_onnx import backbone_to_onnx

        with activity(f"making {BACKBONE_ONNX}"), on_the_cpu():
            (draft / BACKBONE_ONNX).write_bytes(backbone_to_onnx(load_backbone(run.store, key)))
        return ConversionSummary()

    folder = run.pin(backbones.backbone_folder(run.store, "onnx", key))
    if not backbones.damage_in(folder):
        return Output.open(folder)
    return _unless_refused(run, folder, lambda: backbones.ensure_stored(run.store, folder, write))


def _unless_refused(run: Run, conversion: Location, convert: Callable[[], Output]) -> Output:
    """Stores a refusal, so that each run does not try again. No other failure is stored."""
    folder = run.pin(conversions.refusal_folder(run.store, conversion))
    if refused := run.store.finished(folder):
        raise NotConvertible(refused.summary_as(ConversionSummary).refusal)
    try:
        return convert()
    except NotConvertible as refusal:
        summary = ConversionSummary(refusal=str(refusal))
        run.store.build(folder, lambda _: summary)
        raise
    except ModuleNotFoundError as error:
        raise NotConvertible(f"{error.name} is not installed. It comes with the `train` extra") from None


@contextmanager
def _staying_on_tensorflow() -> Iterator[None]:
    try:
        yield
    except NotConvertible as refusal:
        log.warning("This model does not convert to ONNX, so it stays on TensorFlow: %s", refusal)


def _calibrate(run: Run, key: str, draft: Location) -> ConversionSummary:
    from imagepipeline.runtime.to_int8 import write_int8

    try:
        converted = _stored_onnx(run, key)
    except NotConvertible as refusal:
        raise UserError(
            f"int8 needs a backbone that converts to ONNX, and this one does not: {refusal}. "
            "Set model.precision to float32."
        ) from None
    dataset = Dataset.open(run.output("preprocess"))
    cache = picture_cache(run.store, dataset.recipe)
    run.pin(cache.folder)
    sample = dataset.split("train", ["sha1"]).sort_by("sha1")["sha1"][:_CALIBRATION_PICTURES]
    log.info("Calibrating int8 on %d training pictures, once for this model", len(sample))
    with activity("calibrating int8"):
        write_int8(converted, [pixels(jpeg) for jpeg in cache.read(stored_rows(cache, sample))], draft)
    key = key_of(key_of_files([draft / INT8_GRAPH, draft / INT8_WEIGHTS]), dataset.recipe.key)
    return ConversionSummary(backbone_key=key)
