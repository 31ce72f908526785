import json

import keras
import numpy as np
import pytest
from keras import layers

from imagepipeline_data.errors import UserError
from tests.support import tiny

PIXELS = np.random.default_rng(0).uniform(0, 2, (4, 8, 8, 3)).astype("float32")


def sequence(*tail, shape=(8, 8, 3)):
    return keras.Sequential([keras.Input(shape), layers.Conv2D(4, 3, name="conv"), *tail])


def pooled(*tail, **options):
    return sequence(layers.GlobalAveragePooling2D(), *tail, **options)


def around(inner, finish=lambda scores: scores):
    pixels = keras.Input((8, 8, 3))
    return keras.Model(pixels, finish(inner(layers.Rescaling(0.5)(pixels), training=False)))


def with_a_residual_head():
    body = pooled()
    features = layers.Add()([body.outputs[0], layers.Dense(4)(body.outputs[0])])
    return keras.Model(body.inputs[0], layers.Dense(3, "softmax")(features))


def convolutional(width, activation):
    return sequence(layers.Conv2D(width, 1, activation=activation), layers.GlobalAveragePooling2D())


GIVING_PROBABILITIES = {
    "dense softmax": lambda: pooled(layers.Dropout(0.5), layers.Dense(3, "softmax")),
    "softmax layer": lambda: pooled(layers.Dense(3), layers.Softmax()),
    "activation layer": lambda: pooled(layers.Dense(3), layers.Activation("softmax")),
    "softmax operation": lambda: around(pooled(layers.Dense(3)), keras.ops.softmax),
    "nested model": lambda: around(pooled(layers.Dense(3, "softmax"))),
    "nested head": lambda: pooled(keras.Sequential([layers.Dense(5, "relu"), layers.Dense(3, "softmax")])),
    "residual head": with_a_residual_head,
    "no dense layer": lambda: convolutional(3, "softmax"),
    "one sigmoid": lambda: pooled(layers.Dense(1, "sigmoid")),
    "one sigmoid and no dense layer": lambda: convolutional(1, "sigmoid"),
}
GIVING_LOGITS = {"three": lambda: pooled(layers.Dense(3)), "one": lambda: pooled(layers.Dense(1))}


@pytest.mark.parametrize("kind", [*GIVING_PROBABILITIES, *GIVING_LOGITS])
def test_the_network_gives_the_logits_of_what_the_model_meant(kind, export, as_json, tmp_path):
    model = (GIVING_PROBABILITIES | GIVING_LOGITS)[kind]()
    model.save_weights(tmp_path / "m.weights.h5")
    meant = model(PIXELS).numpy()
    is_single = meant.shape[1] == 1
    if kind in GIVING_LOGITS:
        meant = (keras.ops.sigmoid if is_single else keras.ops.softmax)(meant).numpy()

    network = export(as_json(model, warm_start="m.weights.h5"), "ab" if is_single else "abc").network

    assert [layer.name for layer in network.layers[1:]] == ["backbone", "head"]
    expected = np.hstack([1 - meant, meant]) if is_single else meant
    np.testing.assert_allclose(keras.ops.softmax(network(PIXELS)), expected, atol=1e-5)


def test_frozen_backbones_share_features_whatever_the_classes(export, tmp_path):
    def key(classes, frozen=True, size=32, **sections):
        tiny.write_model_json(tmp_path / "model.json", len(classes), frozen=frozen, size=size)
        return export({"json": "model.json"}, classes, **sections).summary["backbone_key"]

    first = key("abc")
    assert first and key("abcd") == first
    assert key("abc", size=24) != first
    assert key("abc", image={"resize": "pad"}) != first
    assert key("abc", frozen=False) is None


def test_a_frozen_base_inside_a_nested_classifier_is_the_backbone(export, as_json):
    inner = pooled(layers.Dropout(0.5), layers.Dense(3, name="top"))
    inner.get_layer("conv").trainable = False
    exported = export(as_json(around(inner)))
    assert exported.summary["backbone_key"] and exported.summary["feature_width"] == 4
    assert [weight.shape for weight in exported.network.trainable_weights] == [(4, 3), (3,)]


def test_the_seed_decides_the_initial_weights(export, as_json):
    model = as_json(pooled(layers.Dense(3)))
    first, again, other = (export(model, train={"seed": seed}).network(PIXELS) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_mean_and_scale_go_before_the_model(export, as_json):
    model = pooled(layers.Dense(3))
    plain = export(as_json(model)).network
    scaled = export(as_json(model, mean=[1, 2, 3], scale=0.5)).network
    np.testing.assert_allclose(scaled(PIXELS), plain((PIXELS - [1, 2, 3]) * 0.5), atol=1e-5)


def test_the_models_input_sets_the_size_and_the_colours(export, as_json):
    assert export(as_json(pooled(layers.Dense(3), shape=(8, 12, 1)))).network.input_shape == (None, 8, 12, 1)


@pytest.mark.parametrize("first", [[keras.Input((None, None, 3))], []], ids=["open", "absent"])
def test_a_model_without_a_size_takes_the_jobs(first, export, as_json):
    model = keras.Sequential([*first, layers.GlobalAveragePooling2D(), layers.Dense(3)])
    assert export(as_json(model), image={"size": [8, 16]}).network.input_shape == (None, 8, 16, 3)


FACTORIES = """
import keras
from keras import layers

def build(shape, classes, *first):
    return keras.Sequential([keras.Input(shape), *first, layers.Flatten(), layers.Dense(classes)])

def forgetful(shape, classes):
    build(shape, classes)

def with_lambda(shape, classes):
    return build(shape, classes, layers.Lambda(lambda x: x))

@keras.saving.register_keras_serializable("flat_nets")
class Mine(layers.Identity):
    pass

def with_own_layer(shape, classes):
    return build(shape, classes, Mine())
"""


def test_a_factory_is_given_the_shape_and_the_class_count(export, tmp_path):
    (tmp_path / "flat_nets.py").write_text(FACTORIES)
    sections = {"code": ["flat_nets.py"], "image": {"size": 8, "grayscale": True}}
    assert export({"factory": "flat_nets:build"}, "abcde", **sections).network.count_params() == 65 * 5
    with pytest.raises(UserError, match="returned a NoneType"):
        export({"factory": "flat_nets:forgetful"}, **sections)
    with pytest.raises(UserError, match="without Python lambdas"):
        export({"factory": "flat_nets:with_lambda"}, **sections)
    with pytest.raises(UserError, match='uses "flat_nets>Mine"'):
        export({"factory": "flat_nets:with_own_layer"}, **sections)


@pytest.mark.parametrize(
    ("build", "settings", "sections", "message"),
    [
        (lambda: pooled(layers.Dense(5)), {}, {}, 'has 5 outputs but "pets" has 3 classes. Give its last'),
        (lambda: pooled(layers.Dense(1)), {}, {}, "1 output, which stands for two classes"),
        (sequence, {}, {}, "End it in one row of scores"),
        (pooled, {}, {"image": {"size": 16}}, "takes pictures of 8 x 8 x 3, but image.size"),
        (pooled, {"mean": [1, 2]}, {}, "model.mean has 2 numbers"),
        (lambda: keras.Sequential([keras.Input((9,)), layers.Dense(3)]), {}, {}, "inputs of shape"),
        (lambda: pooled(layers.Lambda(lambda x: x), layers.Dense(3)), {}, {}, "no Python lambdas"),
    ],
)
def test_a_model_that_does_not_fit_is_the_users_error(build, settings, sections, message, export, as_json):
    with pytest.raises(UserError, match=message):
        export(as_json(build(), **settings), **sections)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "does not exist"), ("<html>", "is not JSON"), ("[1]", "does not describe a Sequential")],
)
def test_a_file_that_is_no_model_is_the_users_error(text, message, export, tmp_path):
    if text:
        (tmp_path / "model.json").write_text(text)
    with pytest.raises(UserError, match=message):
        export({"json": "model.json"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_on_windows_reads_the_same(encoding, export, tmp_path):
    file = tiny.write_model_json(tmp_path / "model.json")
    file.write_text(file.read_text(), encoding=encoding)
    assert export({"json": "model.json"}).summary["feature_width"] == 16


def keras_2(kind, name, after=None, call=0, **config):
    nodes = [[[after, call, 0, {}]]] if after else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": nodes}


def keras_2_graph(name, inner, after=None):
    ends = {"input_layers": [[inner[0]["name"], 0, 0]], "output_layers": [[inner[-1]["name"], 0, 0]]}
    return keras_2("Functional", name, after, layers=inner, **ends)


def test_a_keras_2_functional_model_around_a_nested_base_loads(export, tmp_path):
    base = [
        keras_2("InputLayer", "inner", batch_input_shape=[None, 8, 8, 3]),
        keras_2("DepthwiseConv2D", "depthwise", "inner", kernel_size=[3, 3], groups=1),
        keras_2("SeparableConv2D", "separable", "depthwise", filters=6, kernel_size=[3, 3], groups=1),
    ]
    model = [
        keras_2("InputLayer", "outer", batch_input_shape=[None, 8, 8, 3]),
        keras_2_graph("base", base, "outer"),
        keras_2("GlobalAveragePooling2D", "pool", "base", call=1),
        keras_2("Dense", "dense", "pool", units=3),
    ]
    (tmp_path / "model.json").write_text(json.dumps(keras_2_graph("model", model)))
    exported = export({"json": "model.json"})
    assert exported.network(PIXELS).shape == (4, 3) and exported.summary["feature_width"] == 6


@pytest.mark.parametrize("as_a_list", [False, True])
def test_a_keras_2_sequential_model_without_an_input_layer_loads(export, tmp_path, as_a_list):
    inner = [
        keras_2("Conv2D", "conv", filters=6, kernel_size=[3, 3], batch_input_shape=[None, 8, 8, 3]),
        keras_2("GlobalAveragePooling2D", "pool"),
        keras_2("Dense", "dense", units=3),
    ]
    model = {"class_name": "Sequential", "config": inner if as_a_list else {"name": "old", "layers": inner}}
    (tmp_path / "model.json").write_text(json.dumps(model))
    assert export({"json": "model.json"}).network(PIXELS).shape == (4, 3)


def test_a_keras_2_lambda_is_refused_and_never_run(export, tmp_path):
    marker = tmp_path / "ran"
    harmful = layers.Lambda(lambda x, path=str(marker): (open(path, "w").close(), x)[1])  # noqa: PTH123
    code = harmful.get_config()["function"]["config"]
    model = [
        keras_2("InputLayer", "pixels", batch_input_shape=[None, 8, 8, 3]),
        keras_2("Lambda", "lambda", "pixels", function=[code["code"], [str(marker)], None]),
    ]
    (tmp_path / "model.json").write_text(json.dumps(keras_2_graph("model", model)))
    with pytest.raises(UserError, match="no Python lambdas"):
        export({"json": "model.json"})
    assert not marker.exists()
