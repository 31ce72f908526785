"""The SavedModel of a version: encoded pictures in, class names and calibrated probabilities out."""

import tempfile

import tensorflow as tf

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.metrics import Threshold
from imagepipeline.model.grouped import without_grouped_convolutions
from imagepipeline.model.network import shared_model
from imagepipeline.model.tf_decoding import decode
from imagepipeline_data.storage import Location


def write_saved_model(classifier: Classifier, target: Location, threshold: Threshold | None) -> None:
    model, recipe = shared_model(classifier), classifier.recipe

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = tf.map_fn(
            tf.autograph.experimental.do_not_convert(lambda data: decode(data, recipe)),
            image_bytes,
            fn_output_signature=tf.TensorSpec(recipe.shape, tf.uint8),
        )
        probabilities = model(tf.cast(pixels, tf.float32), training=False)
        classes = tf.constant(classifier.classes)
        label, score = tf.gather(classes, tf.argmax(probabilities, 1)), tf.reduce_max(probabilities, 1)
        if threshold:
            is_below = tf.cast(score, tf.float64) < threshold.score
            label = tf.where((label == threshold.label) & is_below, threshold.below, label)
        # TensorFlow Serving wants every output to have a row for each picture.
        names = tf.broadcast_to(classes, tf.shape(probabilities))
        return {"label": label, "score": score, "classes": names, "probabilities": probabilities}

    # Holding the variables alone, and not the Keras model, spares a walk through every layer's attributes.
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    pictures = tf.TensorSpec([None], tf.string, name="image_bytes")
    with without_grouped_convolutions():
        signature = tf.function(serve, autograph=False).get_concrete_function(pictures)
    # TensorFlow writes to no hdfs://, and takes some characters of a local path for wildcards.
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, scratch, signatures=signature, options=options)
        Location.parse(scratch).copy_to(target)
