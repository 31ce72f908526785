"""Writes a version as ONNX, a SavedModel and a Keras file, and keeps each only if it answers as `predict`."""

import io
import logging
import tempfile
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imagepipeline.artifacts.classifier import INT8, MODEL, ONNX, Classifier
from imagepipeline.artifacts.conversions import Converted, NotConvertible
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.versions import SAVED_MODEL, Version
from imagepipeline.packaging.card_example import pixels_of
from imagepipeline.packaging.sample import Sample, sample_of
from imagepipeline.runtime import cpu
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.libraries import onnxruntime
from imagepipeline.runtime.runners import ClassifierRunner, ModelOutput
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.progress import activity
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document

FORMS = {"onnx": ONNX, "saved_model": SAVED_MODEL, "keras": MODEL}
"""Maps the names that `--forms` takes to the files."""
CARD_RECIPE = "pixels_of"
_LEAST_AGREEMENT = 0.99
_BATCH = 16

log = logging.getLogger(__name__)


class Agreement(Document):
    """How one exported form answered some pictures, beside `predict`."""

    pictures: int
    same_label: int
    largest_gap: float
    """Between the two probabilities of any class, for any picture."""


@dataclass
class Forms:
    """What became of the forms that were asked for, by their files' names."""

    checked_on: str | None = None
    agreement: dict[str, Agreement] = field(default_factory=dict)
    """For each form that ships, and for the card's recipe."""
    left_out: dict[str, str] = field(default_factory=dict)


class _Subject(NamedTuple):
    classifier: Classifier
    decision: Decision
    converted: Converted | NotConvertible
    sample: Sample
    pixels: list[np.ndarray]


def write_forms(
    version: Version, converted: Converted | NotConvertible, names: Collection[str], folder: Path
) -> Forms:
    """Forms that take pixels get `predict`'s own. The SavedModel, which decodes, gets the files."""
    classifier, sample = version.classifier, sample_of(version)
    subject = _Subject(classifier, version.decision, converted, sample, list(map(pixels, sample.decoded)))
    runner = ClassifierRunner(classifier, converted if isinstance(converted, Converted) else None, Hardware())
    expected, forms = list(runner.predict_pixels(subject.pixels)), Forms(sample.kind)
    for name in names:
        try:
            from imagepipeline.model.placement import on_the_cpu

            with activity(f"writing and checking {name}"), on_the_cpu():
                found = _agreement(
                    version.decision, zip(_WRITERS[name](subject, folder), expected, strict=True)
                )
        except NotConvertible as refusal:
            forms.left_out[name] = f"The model does not convert to ONNX: {refusal}."
        except ModuleNotFoundError as error:
            forms.left_out[name] = f"Writing it needs {error.name}, from the `train` extra."
        else:
            if found.same_label >= _LEAST_AGREEMENT * found.pictures:
                forms.agreement[name] = found
            else:
                is_other = classifier.quantized_from and name != ONNX
                forms.left_out[name] = (
                    f"It gave predict's label for {found.same_label} of {found.pictures} {sample.kind}, and "
                    f"{_LEAST_AGREEMENT:.0%} must agree.{' It is float32, and not int8.' if is_other else ''}"
                )
        if name in forms.left_out:
            log.warning("The export has no %s. %s", name, forms.left_out[name])
            Location.parse(folder / name).remove()
    if forms.agreement.keys() - {SAVED_MODEL} and (pairs := _by_the_card(subject, runner, expected)):
        forms.agreement[CARD_RECIPE] = _agreement(version.decision, pairs)
    return forms


def _onnx(subject: _Subject, folder: Path) -> Iterable[ModelOutput]:
    from imagepipeline.runtime import graphs
    from imagepipeline.runtime.int8_to_onnx import int8_to_onnx
    from imagepipeline.runtime.to_onnx import novelty_to_onnx, refusing_what_fails

    if isinstance(subject.converted, NotConvertible):
        raise subject.converted
    (backbone, head), novelty = subject.converted, subject.classifier.novelty()
    if backbone.name == INT8:
        quantized = cpu.read_graph(backbone.files, cpu.INT8_GRAPH, cpu.INT8_WEIGHTS)
        with refusing_what_fails():
            below = int8_to_onnx(quantized)
    else:
        below = graphs.part_of(backbone.read_bytes(), "pixels", "features")
    parts = {"head": graphs.part_of(head.read_bytes(), "features", "probabilities")}
    parts |= {"novelty": novelty_to_onnx(novelty)} if novelty else {}
    (folder / ONNX).write_bytes(whole := graphs.joined(below, **parts))
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = usable_cores()
    with refusing_what_fails():  # A refusal is published, so it must not name a path.
        session = onnxruntime().InferenceSession(whole, options, providers=["CPUExecutionProvider"])
        rows = (session.run(None, {"pixels": each[None].astype(np.float32)}) for each in subject.pixels)
        return [ModelOutput(row[0][0], float(row[1][0]) if novelty else None) for row in rows]


def _saved_model(subject: _Subject, folder: Path) -> Iterable[ModelOutput]:
    import tensorflow as tf

    from imagepipeline.runtime.serving import write_saved_model

    # TensorFlow takes some characters of a path for wildcards.
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        write_saved_model(subject.classifier, scratch, subject.decision)
        loaded = tf.saved_model.load(scratch)
        Location.parse(scratch).copy_to(Location.parse(folder / SAVED_MODEL))
    for file, decoded in zip(subject.sample.files, subject.sample.decoded, strict=True):
        try:
            answer = loaded.signatures["serving_default"](image_bytes=[file])
        except tf.errors.InvalidArgumentError:  # It refuses formats that its card does not list.
            answer = loaded.signatures["serving_default"](image_bytes=[decoded])
        novelty = float(answer["novelty"][0]) if "novelty" in answer else None
        yield ModelOutput(answer["probabilities"][0].numpy(), novelty)


def _keras(subject: _Subject, folder: Path) -> Iterable[ModelOutput]:
    import keras

    from imagepipeline.model.network import shared_model
    from imagepipeline.runtime.forward import Forward, own_devices

    if (files := subject.classifier.files).has(MODEL):
        files.copy_to(MODEL, Location.parse(folder / MODEL))
    else:
        shared_model(subject.classifier).save(folder / MODEL)
    model = Forward(
        keras.saving.load_model(folder / MODEL, compile=False), _BATCH, devices=own_devices("CPU")
    )
    return [ModelOutput(each, None) for each in model(subject.pixels)]


_WRITERS: dict[str, Callable[[_Subject, Path], Iterable[ModelOutput]]] = {
    ONNX: _onnx,
    SAVED_MODEL: _saved_model,
    MODEL: _keras,
}
"""Each writes its form, loads that again, and returns its outputs for the sample."""


def _by_the_card(
    subject: _Subject, runner: ClassifierRunner, expected: list[ModelOutput]
) -> list[tuple[ModelOutput, ModelOutput]]:
    recipe, found = subject.classifier.recipe, {}
    for at, file in enumerate(subject.sample.files):
        with suppress(OSError, ValueError):  # We read more formats than Pillow alone.
            found[at] = pixels_of(io.BytesIO(file), *recipe.shape, recipe.resize, recipe.range)
    return list(zip(runner.predict_pixels(found.values()), (expected[at] for at in found), strict=True))


def _agreement(decision: Decision, pairs: Iterable[tuple[ModelOutput, ModelOutput]]) -> Agreement:
    """Labels count with thresholds and `unknown`. A form that gives no novelty borrows `predict`'s."""

    def label(output: ModelOutput, novelty: float | None) -> np.ndarray:
        decided = decision.decide(
            output.probabilities[None], None if novelty is None else np.array([novelty])
        )
        return np.append(decided["label"], decided.get("present", []))

    same, gaps = 0, []
    for theirs, ours in pairs:
        novelty = ours.novelty if theirs.novelty is None else theirs.novelty
        same += np.array_equal(label(theirs, novelty), label(ours, ours.novelty))
        gaps.append(float(np.abs(theirs.probabilities - ours.probabilities).max()))
    return Agreement(pictures=len(gaps), same_label=same, largest_gap=max(gaps))
