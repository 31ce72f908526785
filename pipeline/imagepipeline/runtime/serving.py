"""The SavedModel of a version: encoded pictures in, class names and calibrated probabilities out."""

import keras
import tensorflow as tf

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.model.network import above_backbone, shared_model
from imagepipeline.runtime.grouped import without_grouped_convolutions
from imagepipeline.runtime.tf_decoding import decode


def write_saved_model(classifier: Classifier, folder: str, decision: Decision) -> None:
    model, recipe, novelty = shared_model(classifier), classifier.recipe, classifier.novelty()
    head = above_backbone(model)

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = tf.map_fn(
            tf.autograph.experimental.do_not_convert(lambda data: decode(data, recipe)),
            image_bytes,
            fn_output_signature=tf.TensorSpec(recipe.shape, tf.uint8),
        )
        features = model.get_layer("backbone")(tf.cast(pixels, tf.float32), training=False)
        probabilities = head(features, training=False)
        outputs = {"novelty": novelty(features, keras.ops)} if novelty else {}
        outputs |= decision.decide(probabilities, outputs.get("novelty"), tf.experimental.numpy)
        label = tf.gather(tf.constant(decision.output_labels), outputs["label"])
        # TensorFlow Serving wants every output to have a row for each picture.
        names = tf.broadcast_to(tf.constant(classifier.classes), tf.shape(probabilities))
        return outputs | {"label": label, "classes": names, "probabilities": probabilities}

    # Holding the variables alone, and not the Keras model, spares a walk through every layer's attributes.
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    pictures = tf.TensorSpec([None], tf.string, name="image_bytes")
    with without_grouped_convolutions():
        signature = tf.function(serve, autograph=False).get_concrete_function(pictures)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, folder, signatures=signature, options=options)
