"""Heat maps by occlusion: hide each place in turn, and see how far the log-odds of a class fall.

Places are hidden in the backbone's last feature map, so only the pooling and the head run again. Under
average pooling and a linear head, that gives the class activation map. A backbone without such a map, and any
that TensorFlow runs, has parts of the picture hidden instead, which takes a forward pass for each.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from imagepipeline.runtime import cpu
from imagepipeline.runtime.feature_maps import FeatureMap
from imagepipeline.runtime.runners import ClassifierRunner, ModelRunner
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.sources.labelling import labelling_of

_MOST_CELLS = 16
"""Along each side of a feature map. A finer one is hidden in blocks."""
_CELLS_OF_PIXELS, _WINDOW_OF_PIXELS = 8, 2
"""A network hardly misses one cell of a picture, so overlapping windows of 2 x 2 cells are hidden."""
_LONGEST_SIDE = 64


class Heat(NamedTuple):
    features: np.ndarray
    class_index: int
    cells: np.ndarray
    """A grid over what the model saw: 1 where the class gains most, and 0 where it gains nothing."""


class HeatMapper:
    def __init__(self, runner: ClassifierRunner) -> None:
        self._runner, backbone = runner, runner.backbone
        self._is_exclusive = labelling_of(runner.classifier.task).is_exclusive
        self._backbone = backbone if isinstance(backbone, cpu.Backbone) and _uses_places(backbone) else None
        self._rest: ModelRunner = self._backbone.rest if self._backbone else backbone
        height, width, _ = runner.classifier.recipe.shape
        self._layout = (self._backbone and self._backbone.feature_map) or FeatureMap(height, width)
        most, self._window = (_MOST_CELLS, 1) if self._backbone else (_CELLS_OF_PIXELS, _WINDOW_OF_PIXELS)
        self._rows, self._columns = (_windows(side, most, self._window) for side in self._layout[:2])

    @property
    def hides_pixels(self) -> bool:
        """Whether a map takes 82 forward passes instead of one."""
        return self._backbone is None

    def __call__(self, pictures: Iterable[np.ndarray], classes: Iterable[int | None]) -> Iterator[Heat]:
        """Yields a map for each picture, of the class beside it. None stands for its likeliest."""
        if self._backbone:
            passed = self._backbone.with_feature_maps(pictures)
        else:
            passed = ((next(self._rest([each])), each) for each in pictures)
        for (features, values), class_index in zip(passed, classes, strict=False):
            variants = itertools.chain([features], self._rest(self._hidden(values)))
            logits = np.stack(list(self._runner.logits(variants))).astype(float)
            chosen = int(logits[0].argmax()) if class_index is None else class_index
            log_odds = logits[:, chosen]
            if self._is_exclusive:
                log_odds = log_odds - np.logaddexp.reduce(np.delete(logits, chosen, axis=1), axis=1)
            falls = (log_odds[0] - log_odds[1:]).reshape(len(self._rows), len(self._columns))
            covering = np.lib.stride_tricks.sliding_window_view(falls, (self._window, self._window))
            yield Heat(features, chosen, _from_0_to_1(covering.mean(axis=(2, 3))))

    def _hidden(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yields a copy for each window, in which that has the mean of all places."""
        mean = self._layout.places(values).mean(axis=(0, 1))
        for window in itertools.product(self._rows, self._columns):
            self._layout.places(copy := values.copy())[window] = mean
            yield copy


def over_whole_picture(cells: np.ndarray, recipe: Recipe, aspect: float) -> np.ndarray:
    """Returns the map for the picture as it came, whose width is `aspect` times its height.

    What the recipe cropped away has no heat, and what it added as padding is cut off.
    """
    height, width, _ = recipe.shape
    wider, limit = aspect * height / width, {"crop": max, "pad": min}.get(recipe.resize)
    down, across = (limit(1 / wider, 1), limit(wider, 1)) if limit else (1, 1)
    return _from_0_to_1(_overlaps(cells.shape[0], down) @ cells @ _overlaps(cells.shape[1], across).T)


def _overlaps(cells: int, span: float) -> np.ndarray:
    """Returns how much of each cell lies in each new one, where those cover `span` times the length.

    Both sides gain or lose whole cells, so that the old and the new ones nearly coincide.
    """
    count = min(max(cells + 2 * round(cells * (span - 1) / 2), 1), _LONGEST_SIDE)
    old, new = np.linspace(-1, 1, cells + 1), np.linspace(-span, span, count + 1)[:, None]
    return np.maximum(np.minimum(old[1:], new[1:]) - np.maximum(old[:-1], new[:-1]), 0)


def _windows(length: int, most_cells: int, cells_in_a_window: int) -> list[slice]:
    """Windows hang over both ends, so that every cell lies in equally many."""
    edges = np.linspace(0, length, min(length, most_cells) + 1).round().astype(int)
    edges = np.pad(edges, cells_in_a_window - 1, "edge")
    return list(map(slice, edges, edges[cells_in_a_window:]))


def _uses_places(backbone: cpu.Backbone) -> bool:
    """A transformer whose features are its class token alone does not."""
    if backbone.feature_map is None:
        return False
    values = np.random.default_rng(0).random(backbone.rest.input_shape, np.float32)
    backbone.feature_map.places(changed := values.copy())[:] **= 2
    before, after = backbone.rest([values, changed])
    return not np.array_equal(before, after)


def _from_0_to_1(cells: np.ndarray) -> np.ndarray:
    gains = np.maximum(np.nan_to_num(cells, posinf=0), 0)
    return gains / (gains.max() or 1)
