"""A version, loaded for classifying pictures on the spot. Python, `predict` and `serve` all use this."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.util import find_spec
from typing import Any, TypeAlias, TypedDict, cast

import numpy as np

from imagepipeline.artifacts.classifier import MODEL, ONNX
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.inference.releases import Release
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.heat_maps import HeatMapper, over_whole_picture
from imagepipeline.runtime.libraries import refuse_inherited_tensorflow
from imagepipeline.runtime.neighbours import COLUMNS, NEIGHBOURS, Neighbour, nearest
from imagepipeline.runtime.runners import ClassifierRunner, ModelOutput
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.decode import Prepared, UnreadablePicture, pixels
from imagepipeline_data.images.in_memory import Picture, as_files
from imagepipeline_data.images.isolation import Decoders

Decoded: TypeAlias = np.ndarray | UnreadablePicture


class Prediction(TypedDict, total=False):
    """Has `label`, `scores` and `novelty`, or else `error`."""

    label: str
    labels: list[str]
    """Only from a model of several labels: all that apply, best first. `label` is the first, or `none`."""
    scores: dict[str, float]
    """The probability of each class, the likeliest first."""
    novelty: float | None
    """The share of the validation pictures that look more familiar. Versions of format 1 have none."""
    picture: str
    """The JPEG that the model saw, in base64. Only the server gives it, when it is asked to."""
    error: str
    """Why the picture could not be read."""


class Explanation(Prediction, total=False):
    """A prediction with its reasons, or else `error`."""

    map: list[list[float]]
    """Rows of cells that cover the whole picture: 1 where `map_of` gains most, 0 where it gains nothing."""
    map_of: str
    """The class that was asked for, or else the likeliest."""
    neighbours: list[Neighbour]
    """The nearest training pictures, unless none were asked for. An exported folder has none."""
    heat: str
    """Only from the server, when asked for pictures: the map drawn, as a `data:` URL."""


class Model:
    """Threads and forks may share it. Once loaded, it needs its store or folder only to find neighbours."""

    def __init__(self, release: Release, threads: int | None = None) -> None:
        classifier, hardware = release.classifier, Hardware(threads=threads)
        converted = find_converted(classifier)
        if converted is None and not (classifier.files.has(MODEL) or classifier.stored_backbones()):
            raise UserError(
                f"{classifier.folder} has no form that ImagePipeline can run, since this model does not "
                "convert to ONNX. Export it again with `--forms keras`."
            )
        if converted is None and hardware.suits_openvino and not find_spec("tensorflow"):
            raise UserError(
                f'Version {release.number} of "{release.name}" has no {ONNX}, so it needs TensorFlow. '
                "Install the `train` extra, or run `imagepipeline models export` on a host that has it."
            )
        self._needs_tensorflow = converted is None or not hardware.suits_openvino
        self._check_runtime()
        self.release = release
        self.name: str = release.name
        self.version: int = release.number
        self.classes: list[str] = list(classifier.classes)
        self._decoders, self._has_range = Decoders(classifier.recipe), bool(classifier.recipe.range)
        self._runner = ClassifierRunner(classifier, converted, hardware, on_the_spot=True)
        with ThreadPoolExecutor(1) as meanwhile:  # An empty file starts a decoder.
            meanwhile.submit(list, self.decode([b""]))
            self._runner.load()
        self.runtime: str = self._runner.backbone.runtime
        novelty = self._runner.novelty
        self.validation_counts: list[int] | None = novelty.counts.tolist() if novelty else None
        """The pictures of each class that a novelty is ranked among."""
        self.validation_pictures: int = novelty.pictures if novelty else 0

    def __repr__(self) -> str:
        return f"<Model {self.name}, version {self.version}: {len(self.classes)} classes, {self.runtime}>"

    def predict(self, pictures: Picture | Iterable[Picture]) -> list[Prediction]:
        """Returns a prediction for each picture, in order. One that cannot be read fails only itself.

        An array is in RGB order. For one from OpenCV, which is BGR, pass `array[..., ::-1]`.
        """
        return list(self.classify(self.decode(as_files(pictures, self._has_range))))

    def embed(self, pictures: Picture | Iterable[Picture]) -> np.ndarray:
        """Returns the backbone's features, a float32 row for each picture. A bad one raises UserError.

        An array is in RGB order.
        """
        self._check_runtime()

        def readable() -> Iterator[np.ndarray]:
            for position, each in enumerate(self.decode(as_files(pictures, self._has_range))):
                if isinstance(each, UnreadablePicture):
                    raise UserError(f"The picture at index {position} cannot be embedded: {each}.")
                yield each

        rows = list(self._runner.backbone(readable()))
        return np.stack(rows) if rows else np.empty((0, 0), np.float32)

    def explain(
        self, pictures: Picture | Iterable[Picture], label: str | None = None, *, neighbours: int = NEIGHBOURS
    ) -> list[Explanation]:
        """Returns each picture's prediction, with a heat map and the nearest training pictures.

        The map is of the class `label`, or else of the likeliest. An array is in RGB order.
        """
        prepared = self._decoders.prepare_all(as_files(pictures, self._has_range))
        return self.explain_prepared(prepared, label, neighbours)

    def explain_prepared(
        self,
        prepared: Iterable[Prepared | UnreadablePicture],
        label: str | None,
        neighbours: int = NEIGHBOURS,
    ) -> list[Explanation]:
        """The second half of `explain`. With no `neighbours` to find, it does not read the store."""
        self._check_runtime()
        if label is not None and label not in self.classes:
            raise UserError(f'"{self.name}" has no class "{label}". {did_you_mean(label, self.classes)}')
        answers: list[Explanation] = []
        waiting: list[tuple[Explanation, float]] = []

        def readable() -> Iterator[np.ndarray]:
            for each in prepared:
                answers.append({"error": str(each)} if isinstance(each, UnreadablePicture) else {})
                if isinstance(each, Prepared):
                    waiting.append((answers[-1], each.traits.width / each.traits.height))
                    yield pixels(each.jpeg)

        wanted = None if label is None else self.classes.index(label)
        heats = list(self._heat_mapper(readable(), itertools.repeat(wanted)))
        features = np.array([heat.features for heat in heats])
        outputs = self._runner.predict_features(features)
        for (answer, aspect), heat, output in zip(waiting, heats, outputs, strict=True):
            answer.update(cast(Explanation, self._prediction(output)))
            answer["map"] = (
                over_whole_picture(heat.cells, self.release.classifier.recipe, aspect).round(3).tolist()
            )
            answer["map_of"] = self.classes[heat.class_index]
        if neighbours > 0 and heats:
            for (answer, _), found in zip(waiting, self._neighbours(features, neighbours), strict=True):
                answer["neighbours"] = found
        return answers

    def decode(self, files: Iterable[bytes | UnreadablePicture]) -> Iterator[Decoded]:
        """The first half of `predict`: streams each file's pixels, as training would have made them."""
        for each in self._decoders.prepare_all(files):
            yield each if isinstance(each, UnreadablePicture) else pixels(each.jpeg)

    def classify(self, decoded: Iterable[Decoded]) -> Iterator[Prediction]:
        """The second half of `predict`."""
        self._check_runtime()
        waiting: deque[Prediction | None] = deque()  # None stands for a picture that is in the model.

        def readable() -> Iterator[np.ndarray]:
            for each in decoded:
                if isinstance(each, UnreadablePicture):
                    waiting.append({"error": str(each)})
                else:
                    waiting.append(None)
                    yield each

        for reading in self._runner.predict_pixels(readable()):
            while failure := waiting.popleft():
                yield failure
            yield self._prediction(reading)
        yield from filter(None, waiting)

    @cached_property
    def _heat_mapper(self) -> HeatMapper:
        return HeatMapper(self._runner)

    def _neighbours(self, features: np.ndarray, count: int) -> list[list[Neighbour]]:
        if not (version := self.release.version):
            return [[] for _ in features]
        store, runner = version.store, self._runner
        return retry_after_repair(
            store, lambda: nearest(store, runner, version.manifest(COLUMNS), features, count)
        )

    def _check_runtime(self) -> None:
        if self._needs_tensorflow:
            refuse_inherited_tensorflow()

    def _prediction(self, reading: ModelOutput) -> Prediction:
        decision, (probabilities, novelty) = self.release.decision, reading
        ranked = np.argsort(-probabilities, kind="stable")
        told = decision.to_columns(
            ranked[None], probabilities[None, ranked], None if novelty is None else np.array([novelty])
        )
        prediction: Prediction = {"label": told["label"][0]}
        if "labels" in told:
            prediction["labels"] = told["labels"][0]
        scores = {decision.classes[at]: float(probabilities[at]) for at in ranked}
        return prediction | {"scores": scores, "novelty": novelty}


def words_in(answer: Mapping[str, Any]) -> list[str]:
    """Returns all that a prediction, or a row of `score`, calls its picture."""
    return answer.get("labels") or [answer["label"]]
