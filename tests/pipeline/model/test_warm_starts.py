import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from imagepipeline.model.variables import weights_of
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import read_json

PIXELS = np.random.default_rng(0).uniform(0, 2, (4, 8, 8, 3)).astype("float32")


def classifier(classes=3):
    base = [
        keras.Input((8, 8, 3)),
        layers.DepthwiseConv2D(3, name="depthwise"),
        layers.BatchNormalization(name="norm"),
    ]
    tail = [layers.GlobalAveragePooling2D(), layers.Dense(classes, name="dense")]
    return keras.Sequential([keras.Input((8, 8, 3)), keras.Sequential(base, name="base"), *tail])


@pytest.fixture
def earlier():
    model, random = classifier(), np.random.default_rng(1)
    model.set_weights([random.uniform(0.5, 1, weight.shape) for weight in model.weights])
    return model


def keras_2_names(model):
    return {
        f"{each.layer}/{'depthwise_kernel' if each.name == 'depthwise/kernel' else each.variable.name}": (
            each.variable.numpy()
        )
        for each in weights_of(model)
    }


def write_estimator_checkpoints(model, folder, rename=lambda name: name):
    """As an Estimator's Saver writes them, optimizer slots and all. The later one holds the model."""
    for step, factor in ((900, 0.0), (1000, 1.0)):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.train.create_global_step()
            for name, value in model.items():
                tf.compat.v1.Variable(value * factor, name=rename(name))
                tf.compat.v1.Variable(value * 0, name=f"{rename(name)}/Adam")
            session.run(tf.compat.v1.global_variables_initializer())
            tf.compat.v1.train.Saver().save(session, str(folder / "model.ckpt"), global_step=step)


def write_keras_2_weights(model, file):
    with h5py.File(file, "w") as root:
        for name, value in keras_2_names(model).items():
            root[f"{'dense' if name.startswith('dense') else 'base'}/{name}:0"] = value


WRITERS = {
    "old.keras": lambda model, folder: model.save(folder / "old.keras"),
    "old.weights.h5": lambda model, folder: model.save_weights(folder / "old.weights.h5"),
    "old.h5": lambda model, folder: model.save(folder / "old.h5"),
    "keras2.h5": lambda model, folder: write_keras_2_weights(model, folder / "keras2.h5"),
    "saved": lambda model, folder: model.export(folder / "saved", verbose=False),
    **dict.fromkeys(
        ["estimator", "estimator/model.ckpt-1000", "estimator/model.ckpt-1000.index"],
        lambda model, folder: write_estimator_checkpoints(keras_2_names(model), folder / "estimator"),
    ),
}


@pytest.mark.parametrize("path", WRITERS)
def test_each_kind_of_origin_gives_back_the_model(path, earlier, export, as_json, tmp_path):
    WRITERS[path](earlier, tmp_path)
    exported = export(as_json(classifier(), warm_start=path))
    assert exported.summary["warm_start"] == {"loaded": 8, "skipped": 0}
    np.testing.assert_allclose(exported.network(PIXELS), earlier(PIXELS), rtol=1e-5)


def test_a_changed_class_count_replaces_only_the_head(earlier, export, as_json, tmp_path):
    earlier.save(tmp_path / "old.keras")
    exported = export(as_json(classifier(4), warm_start="old.keras"), "abcd")
    listed = read_json(exported.folder / "warm_start.json")
    assert listed["skipped"] == {
        "dense/kernel": "its shape is (3, 4), and (3, 3) at the origin",
        "dense/bias": "its shape is (4,), and (3,) at the origin",
    }
    assert listed["loaded"]["norm/moving_mean"] == "norm/moving_mean"
    features = earlier.layers[1](earlier.layers[0](PIXELS))
    np.testing.assert_allclose(exported.backbone(PIXELS), features, rtol=1e-5)


def test_other_names_load_nothing_until_they_are_mapped(earlier, export, as_json, tmp_path):
    values = keras_2_names(earlier)
    names = {name: f"v{number}" for number, name in enumerate(values)}
    write_estimator_checkpoints(values, tmp_path / "estimator", names.get)
    with pytest.raises(UserError, match=r"loads nothing from .*model\.ckpt-1000.* holds global_step, v0"):
        export(as_json(classifier(), warm_start="estimator"))

    (tmp_path / "var_name.json").write_text(json.dumps(names))
    exported = export(as_json(classifier(), warm_start={"path": "estimator", "names": "var_name.json"}))
    np.testing.assert_allclose(exported.network(PIXELS), earlier(PIXELS), rtol=1e-5)


@pytest.mark.parametrize(
    ("warm_start", "message"),
    [
        ("absent.keras", "absent.keras does not exist"),
        (".", "holds no weights"),
        ("bad.keras", "cannot be read"),
        ("bad.h5", "cannot be read"),
        ("bad", "cannot be read"),
        ({"path": "bad.h5", "names": "bad.h5"}, "cannot be read as JSON"),
        ({"model": "dogs"}, 'no model "dogs"'),
    ],
)
def test_an_origin_that_cannot_be_read_is_the_users_error(warm_start, message, export, as_json, tmp_path):
    if warm_start != ".":
        for name in ("bad.keras", "bad.h5", "bad.index"):
            (tmp_path / name).write_text("<html>")
    with pytest.raises(UserError, match=message):
        export(as_json(classifier(), warm_start=warm_start))


def test_a_model_that_continues_from_itself_starts_cold_the_first_time(export, as_json):
    assert "warm_start" not in export(as_json(classifier(), warm_start={"model": "pets"})).summary
