"""A map lies where it should on the picture, however the network holds its places."""

import keras
import numpy as np
import pytest
from keras import layers

from imagepipeline.artifacts.classifier import BACKBONE_ONNX, HEAD_ONNX, HEAD_WEIGHTS, Classifier, encode_head
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.runtime.graphs import linear_head_to_onnx
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.heat_maps import HeatMapper, over_whole_picture
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline.runtime.to_onnx import backbone_to_onnx
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.outputs import write_summary

RECIPE = Recipe(size=(32, 48))
PICTURE = np.full(RECIPE.shape, 128, np.uint8)
PICTURE[8:16, 32:40] = 255


def pooled(patches):
    return layers.GlobalAveragePooling2D()(patches)


def tokens(patches):
    """A class token that depends on every patch comes first."""
    row = layers.Reshape((24, -1))(patches)
    return layers.LayerNormalization()(keras.ops.concatenate([keras.ops.mean(row, 1, True), row], 1))


def class_token_and_mean(patches):
    row = tokens(patches)
    return keras.ops.concatenate([row[:, 0], layers.GlobalAveragePooling1D()(row)], 1)


def attention_pooled(patches):
    row = layers.Reshape((24, -1))(patches)
    return layers.MultiHeadAttention(1, 4)(keras.ops.mean(row, 1, True), row)[:, 0]


TOPS = {
    "pooled": pooled,
    "flattened": lambda patches: layers.Flatten()(layers.LayerNormalization()(patches)),
    "too coarse at its end": lambda patches: pooled(layers.Conv2D(4, 2, 2, activation="tanh")(patches)),
    "class token and mean": class_token_and_mean,
    "pooled by attention": attention_pooled,
    "class token alone": lambda patches: tokens(patches)[:, 0],
}


def mapper_of(top, folder):
    """Class 1 is what the bright square does to the features. Its logits would saturate a softmax."""
    keras.utils.set_random_seed(0)
    pixels = keras.Input(RECIPE.shape)
    patches = layers.Conv2D(4, 8, 8, activation="tanh")(layers.Rescaling(1 / 128, -0.9)(pixels))
    backbone = keras.Model(pixels, top(patches))  # It has as many channels as rows.
    bright, plain = np.asarray(backbone(np.stack([PICTURE, PICTURE.clip(0, 128)]).astype("float32")))
    kernel = np.outer(bright - plain, [-1, 1]) / np.square(bright - plain).sum()
    (folder / BACKBONE_ONNX).write_bytes(backbone_to_onnx(backbone))
    (folder / HEAD_WEIGHTS).write_bytes(encode_head([kernel, -plain @ kernel]))
    write_summary(folder, {})
    classifier = Classifier(folder, "key", ("plain", "bright"), RECIPE, 0.001, None)
    (folder / HEAD_ONNX).write_bytes(linear_head_to_onnx(classifier))
    write_summary(folder, {})
    return HeatMapper(ClassifierRunner(classifier, find_converted(classifier), Hardware(), on_the_spot=True))


@pytest.mark.parametrize("top", TOPS)
def test_the_heat_is_on_what_gives_the_class(top, tmp_path):
    mapper = mapper_of(TOPS[top], Location.parse(tmp_path))
    likeliest, other = mapper([PICTURE, PICTURE], [None, 0])

    assert mapper.hides_pixels == (top == "class token alone")
    assert likeliest.cells.shape == ((8, 8) if mapper.hides_pixels else (4, 6))
    cell = np.divide(RECIPE.shape[:2], likeliest.cells.shape)
    hottest = np.unravel_index(likeliest.cells.argmax(), likeliest.cells.shape)
    assert np.abs((np.add(hottest, 0.5) * cell) - (12, 36)).max() < 4
    assert (likeliest.class_index, likeliest.cells[hottest], other.cells[hottest]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("resize", "aspect", "shape", "hot"),
    [
        ("crop", 1, (8, 8), (2, 5)),
        ("crop", 2, (8, 16), (2, 9)),
        ("crop", 0.5, (16, 8), (6, 5)),
        ("pad", 2, (4, 8), (0, 5)),
        ("stretch", 2, (8, 8), (2, 5)),
    ],
)
def test_a_map_covers_the_whole_picture_however_that_was_framed(resize, aspect, shape, hot):
    cells, expected = np.zeros((8, 8)), np.zeros(shape)
    cells[2, 5] = expected[hot] = 1
    np.testing.assert_allclose(over_whole_picture(cells, Recipe(resize=resize), aspect), expected, atol=1e-9)


def test_the_map_of_a_sliver_stays_small():
    assert over_whole_picture(np.ones((8, 8)), Recipe(), 5000).shape == (8, 64)
    assert over_whole_picture(np.ones((8, 8)), Recipe(resize="pad"), 5000).tolist() == [[1] * 8]
