"""The step's pieces, run eagerly on tiny real models."""

import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn import metrics

from imagepipeline.model.head import LinearHead
from imagepipeline.model.network import is_new, join, new_head
from imagepipeline.spec import parse_job
from imagepipeline.spec.train import LOSSES, METRICS, OPTIMIZERS, AugmentSettings
from imagepipeline.tasks.single_label.learning import Softmax, fit_temperature
from imagepipeline.training.batches import Decoder, ReplicaBatch, augmented
from imagepipeline.training.freezing import choose_layers, use_mixed_precision
from imagepipeline.training.step import Learner
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.records import encode_example
from tests.support import tiny, training_hooks

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(8, 4)).astype("float32")
PIXELS = RANDOM.uniform(0, 255, (8, 8, 8, 3)).astype("float32")
LABELS = np.int32([0, 1, 2, 0, 1, 2, 0, 1])


def job(**train):
    return parse_job({"name": "x", "source": {"synthetic": True}, "train": train})


def part(inputs, seed=0):
    return ReplicaBatch(inputs, LABELS, np.full(8, 1 / 8, "float32"), np.full((8, 2), seed))


def learner_of(model, scale_loss=False, **train):
    return Learner(model, job(**train), hooked=True, scale_loss=scale_loss)


def dense(**options):
    ones = keras.initializers.RandomNormal(seed=1)
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, kernel_initializer=ones, **options)])


def frozen_network():
    body = keras.Sequential(training_hooks.frozen((8, 8, 3), 3).layers[:-1], name="body")
    inputs = keras.Input((8, 8, 3))
    return join(keras.Model(inputs, body(inputs), name="backbone"), new_head(8, 3, None))


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"name": "sgd", "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}, keras.optimizers.SGD),
        (
            {"name": "adam", "beta_1": 0.5, "beta_2": 0.1, "epsilon": 0.01, "amsgrad": True},
            keras.optimizers.Adam,
        ),
        ({"name": "adamw", "weight_decay": 0.5}, keras.optimizers.AdamW),
        ({"name": "rmsprop", "rho": 0.5, "momentum": 0.5, "centered": True}, keras.optimizers.RMSprop),
        ({"name": "sgd", "clip_norm": 0.01}, keras.optimizers.SGD),
        *(({"name": name}, getattr(keras.optimizers, name)) for name, _ in OPTIMIZERS.values()),
    ],
)
def test_optimizers_and_regularisers_act_as_they_do_under_keras_own_training(settings, reference):
    ours, theirs = dense(kernel_regularizer="l2"), dense(kernel_regularizer="l2")
    arguments = {
        key.replace("clip_norm", "global_clipnorm"): settings[key] for key in settings if key != "name"
    }
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    theirs.compile(reference(0.1, **arguments), loss, run_eagerly=True)
    learner = learner_of(ours, optimizer=settings)
    for step in range(3):
        theirs.train_on_batch(FEATURES, LABELS)
        learner.begin(step, 0.1)
        learner.apply(learner.compute_update(part(FEATURES), 1)[0])
    np.testing.assert_allclose(ours.get_weights()[0], theirs.get_weights()[0], atol=1e-6)


def test_each_named_loss_prefers_the_right_answer_and_is_its_own():
    right = tf.constant(2 * np.eye(3, dtype="float32")[LABELS])
    values = {name: float(tf.reduce_mean(Softmax().loss(job(loss=name))(LABELS, right))) for name in LOSSES}
    assert all(
        value < tf.reduce_mean(Softmax().loss(job(loss=name))(LABELS, -right))
        for name, value in values.items()
    )
    assert len(set(values.values())) == 4


def test_a_loss_hook_must_give_a_loss_for_each_picture():
    learner = learner_of(dense(), loss="tests.support.training_hooks:one_number")
    with pytest.raises(UserError, match="one loss for each picture"):
        learner.compute_update(part(FEATURES), 1)


def test_dropout_differs_between_replicas_and_repeats_after_a_resume():
    learner = learner_of(training_hooks.noisy((8, 8, 3), 3))
    first, other, again = (learner.compute_update(part(PIXELS, seed), 2)[1].numpy() for seed in (0, 1, 0))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_mixed_precision_computes_in_float16_and_survives_an_overflow():
    network = frozen_network()
    choose_layers(network, job(fine_tune=True).train)
    network.get_layer("head").get_layer("logits").kernel.assign(RANDOM.normal(size=(8, 3)))
    exact, _ = learner_of(network).compute_update(part(PIXELS), 1)
    use_mixed_precision(network)
    learner = learner_of(network, scale_loss=True, optimizer="sgd")
    update, logits = learner.compute_update(part(PIXELS), 1)
    assert (network.get_layer("backbone")(PIXELS).dtype, logits.dtype) == (tf.float16, tf.float32)
    np.testing.assert_allclose(update.gradients[0], exact.gradients[0], atol=2e-3)

    before = network.get_weights()
    learner.restore_optimizer_state([*learner.optimizer_state()[:-1], np.float32(2**30)])
    learner.apply(learner.compute_update(part(PIXELS), 1)[0])
    assert all(map(np.array_equal, before, network.get_weights()))
    assert learner.optimizer_state()[-1] == 2**29


@pytest.mark.parametrize(
    ("train", "trained"),
    [
        ({}, {"logits"}),
        ({"fine_tune": True}, {"conv_1", "conv_2", "logits"}),
        ({"fine_tune": {"batch_norm": True}}, {"conv_1", "norm", "conv_2", "logits"}),
        ({"freeze_layers": 2}, {"conv_2", "logits"}),
        ({"layers": ["conv_*"]}, {"conv_1", "conv_2"}),
        ({"layers": ["norm", "head"]}, {"norm", "logits"}),
    ],
)
def test_layers_are_chosen_by_count_or_by_name(train, trained):
    network = frozen_network()
    choose_layers(network, job(**train).train)
    assert {variable.path.split("/")[-2] for variable in network.trainable_variables} == trained
    assert not network.get_layer("head").get_layer("standardise").trainable


def test_freezing_every_layer_is_refused():
    with pytest.raises(UserError, match="only 4 layers with weights"):
        choose_layers(frozen_network(), job(freeze_layers=4).train)


def test_a_new_head_standardises_features_and_ignores_constant_ones():
    head, features = new_head(3, 3, None), RANDOM.normal([5, -3, 7], [2, 3, 0], (1000, 3)).astype("float32")
    assert is_new(head)
    head.set_weights(LinearHead.standardising(np.array_split(features, 3), 3))
    assert is_new(head)
    head.get_layer("logits").kernel.assign(np.eye(3))
    outputs = head(features, training=True).numpy()
    assert outputs.mean(axis=0) == pytest.approx([0, 0, 0], abs=1e-4)
    assert outputs.std(axis=0) == pytest.approx([0.69, 0.82, 0], abs=0.05)
    assert not is_new(head)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_training_sees_the_pixels_that_prediction_sees(mode):
    file = io.BytesIO()
    tiny.picture("red", 0).convert(mode).save(file, "JPEG", quality=90)
    expected = pixels(file.getvalue())
    records = part(tf.constant([encode_example({"image/encoded": file.getvalue()})] * 8))
    assert np.array_equal(tf.function(Decoder(expected.shape).decode)(records).inputs[0], expected)


def variants(picture, **settings):
    return [augmented(tf.constant(picture), [7, at], AugmentSettings(**settings)).numpy() for at in range(20)]


def test_flipping_mirrors_some_pictures():
    mirrored = [np.array_equal(each, PIXELS[0, :, ::-1]) for each in variants(PIXELS[0], flip=True)]
    untouched = [np.array_equal(each, PIXELS[0]) for each in variants(PIXELS[0], flip=True)]
    assert 3 < sum(mirrored) < 17
    assert mirrored == [not each for each in untouched]


def test_crops_stay_inside_the_picture_and_keep_their_share_of_it():
    places = np.moveaxis(np.mgrid[1:2:21j, 1:2:21j], 0, -1).astype("float32")
    crops = variants(places, crop=0.5)
    areas = [np.prod(each[-1, -1] - each[0, 0]) for each in crops]
    assert min(each.min() for each in crops) >= 1
    assert 0.499 < min(areas) < 0.6 and 0.9 < max(areas) <= 1


def test_colour_changes_by_up_to_its_share():
    grey = [each.mean() for each in variants(np.full((4, 4, 3), 100, "float32"), colour=0.2)]
    assert 80 <= min(grey) < 90 and 110 < max(grey) <= 120


def test_named_metrics_agree_with_scikit_learn():
    labels = RANDOM.integers(0, 7, 200)
    logits = RANDOM.normal(size=(200, 7)) + np.eye(7)[labels]
    guesses, probabilities = logits.argmax(axis=1), softmax(logits, axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(labels, guesses, average="macro")
    expected = {name: metrics.accuracy_score(labels, guesses) for name in METRICS} | {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(np.eye(7)[labels], probabilities),
        "top_5_accuracy": metrics.top_k_accuracy_score(labels, probabilities, k=5),
    }
    assert Softmax().measure(job(metrics=METRICS), labels, logits) == pytest.approx(expected)


def test_calibration_undoes_overconfidence_and_keeps_some_doubt_when_nothing_is_wrong():
    logits = RANDOM.normal(0, 2, (5000, 4))
    labels = (logits + RANDOM.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(labels, 3 * logits) == pytest.approx(3, rel=0.05)
    flawless = np.eye(3)[LABELS]
    assert softmax(flawless / fit_temperature(LABELS, flawless), axis=1).max() == pytest.approx(0.9, abs=0.01)
