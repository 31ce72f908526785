"""Checks each exported form of a model against `predict`, on original test pictures."""

import io
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from imagepipeline.artifacts.classifier import MODEL, ONNX, Classifier
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import SAVED_MODEL, Agreement
from imagepipeline.model.network import shared_model
from imagepipeline.packaging.card_example import pixels_of
from imagepipeline.runtime.libraries import onnxruntime
from imagepipeline.runtime.passes import ClassifierPasses, Hardware
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.images.decode import Prepared, pixels
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.outputs import Output

_PICTURES = 32
_WORRYING_SHARE = 0.9

Answers = dict[int, np.ndarray]
"""Probabilities by the file's position. A file that the form cannot read has none."""

log = logging.getLogger(__name__)


def measure_agreement(
    run: Run, classifier: Classifier, decision: Decision, onnx: Output | None, saved_model: Location
) -> dict[str, Agreement]:
    files, recipe = _originals(run), classifier.recipe
    prepared = dict(enumerate(prepare_all(files, recipe)))
    ours = {at: pixels(each.jpeg) for at, each in prepared.items() if isinstance(each, Prepared)}
    readings = ClassifierPasses(classifier, onnx, Hardware(), on_the_spot=True).read_pixels(ours.values())
    expected = {at: reading.probabilities for at, reading in zip(ours, readings, strict=True)}

    by_the_card: Answers = {}
    for at in ours:
        with suppress(OSError, ValueError):  # We read more formats than Pillow alone.
            by_the_card[at] = pixels_of(io.BytesIO(files[at]), *recipe.shape, recipe.resize, recipe.range)
    forms = {
        SAVED_MODEL: _of_saved_model(saved_model, files),
        MODEL: _in_batches(shared_model(classifier), by_the_card),
    }
    if onnx:
        session = onnxruntime().InferenceSession(onnx.read_bytes(ONNX), providers=["CPUExecutionProvider"])
        forms[ONNX] = _in_batches(lambda batch: session.run(None, {"pixels": batch})[0], by_the_card)
    return {
        name: _compare(name, found, expected, decision)
        for name, found in forms.items()
        if found.keys() & expected
    }


def _originals(run: Run) -> list[bytes]:
    tested = Dataset.open(run.output("preprocess")).split("test", ["sha1"]).sort_by("sha1")["sha1"]
    records = run.pictures()
    at = pc.index_in(tested[:_PICTURES], records["sha1"].combine_chunks()).drop_null()
    return [each for each in read_pictures(records.take(sorted(at.to_pylist()))) if isinstance(each, bytes)]


def _of_saved_model(folder: Location, files: Sequence[bytes]) -> Answers:
    with folder.local_copy() as path:
        loaded, answers = tf.saved_model.load(str(path)), {}
    for at, file in enumerate(files):
        with suppress(tf.errors.InvalidArgumentError):
            answers[at] = loaded.signatures["serving_default"](image_bytes=[file])["probabilities"][0].numpy()
    return answers


def _in_batches(model: Callable[[np.ndarray], np.ndarray], pictures: Answers) -> Answers:
    rows = list(pictures.values())
    outputs = (
        row for at in range(0, len(rows), 16) for row in np.asarray(model(np.stack(rows[at : at + 16])))
    )
    return dict(zip(pictures, outputs, strict=True))


def _compare(name: str, found: Answers, expected: Answers, decision: Decision) -> Agreement:
    def answer(probabilities: np.ndarray) -> np.ndarray:
        return decision.decide(probabilities[None], None).get("present", probabilities.argmax())

    pairs = [(found[at], expected[at]) for at in found.keys() & expected.keys()]
    same = sum(np.array_equal(answer(theirs), answer(ours)) for theirs, ours in pairs)
    if same < _WORRYING_SHARE * len(pairs):
        log.warning("%s gives predict's label for only %d of %d test pictures", name, same, len(pairs))
    gap = max(float(np.abs(theirs - ours).max()) for theirs, ours in pairs)
    return Agreement(pictures=len(pairs), same_label=same, largest_gap=gap)
