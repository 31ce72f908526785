import io

import keras
import numpy as np
import pyarrow as pa
import pytest
from keras import layers

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.launch import Topology
from imagepipeline.runtime.cpu import Streams
from imagepipeline.runtime.features import embed_share
from imagepipeline.runtime.forward import Forward
from imagepipeline.runtime.libraries import openvino_core
from imagepipeline.runtime.to_onnx import backbone_to_onnx
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.storage.damage import Missing
from tests.support import tiny

RECIPE = Recipe(size=16)


@pytest.fixture
def pictures(store):
    """Thirty-seven stored pictures by their hashes: two batches and a bit."""
    stored = {}
    with picture_cache(store, RECIPE).writer() as writer:
        for number in range(37):
            tiny.picture("red", number, (16, 16)).save(file := io.BytesIO(), "JPEG")
            stored[sha1_of(file.getvalue())] = file.getvalue()
            writer.add(sha1_of(file.getvalue()), file.getvalue())
    return stored


@pytest.fixture(scope="module", params=["TensorFlow", "OpenVINO"])
def backbone(request, model):
    if request.param == "TensorFlow":
        return Forward(model, key="key")
    return Streams(openvino_core().read_model(backbone_to_onnx(model)))


@pytest.fixture(scope="module")
def model():
    blocks = [each for _ in range(2) for each in (layers.Conv2D(5, 3), layers.BatchNormalization())]
    model = keras.Sequential([keras.Input(RECIPE.shape), *blocks, layers.Dropout(0.5), layers.Flatten()])
    random = np.random.default_rng(0)
    model.set_weights([random.uniform(0.1, 1, weight.shape) for weight in model.weights])
    return model


def vectors(store, key, sha1s):
    cache = feature_cache(store, key)
    return np.stack([np.frombuffer(value, "float32") for value in cache.read(cache.find(sha1s))])


def test_each_picture_goes_through_the_backbone_once(store, pictures, backbone, model):
    sha1s = pa.array(list(pictures))
    assert embed_share(store, lambda: backbone, "key", RECIPE, sha1s[:5], Topology()) == 5
    assert (
        embed_share(store, lambda: backbone, "key", RECIPE, pa.chunked_array([sha1s] * 2), Topology()) == 32
    )
    assert embed_share(store, pytest.fail, "key", RECIPE, sha1s, Topology()) == 0

    expected = model(np.stack([pixels(jpeg) for jpeg in pictures.values()]).astype("float32"))
    np.testing.assert_allclose(vectors(store, "key", sha1s), expected, rtol=1e-4)


def test_workers_that_start_one_after_another_get_the_very_features_of_one(store, pictures, backbone):
    sha1s, addresses = pa.array(list(pictures)), {"chief": ["a"], "worker": ["b", "c"], "ps": ["d"]}
    members = [("ps", 0), ("worker", 1), ("chief", 0), ("worker", 0)]
    counts = [
        embed_share(store, lambda: backbone, "shared", RECIPE, sha1s, Topology(*member, addresses))
        for member in members
    ]
    embed_share(store, lambda: backbone, "alone", RECIPE, sha1s, Topology())
    assert counts[0] == 0 and all(counts[1:]) and sum(counts) == 37
    assert np.array_equal(vectors(store, "shared", sha1s), vectors(store, "alone", sha1s))


def test_a_picture_that_left_the_cache_is_never_replaced_by_a_blank(store, pictures, backbone):
    with pytest.raises(Missing, match="has lost 1 of its entries"):
        embed_share(store, lambda: backbone, "key", RECIPE, pa.array([*pictures, "0" * 40]), Topology())
