"""Keeps DINOv2's position embeddings exact through saving and loading.

keras-hub 0.32 holds them twice: at the pretraining size, which it saves, and at the picture's size, which
it trains. Saving resamples the second into the first, and only if their difference has a positive sum. So
a fine-tuned model would come back blurred, or with what it had before training.
"""

import keras

from imagepipeline_data.internals import require_internals

_COPIES = ("position_embeddings", "interpolated_position_embeddings")


def at_own_size(base: keras.Model) -> keras.Model:
    """Returns the same network with both copies at the picture's size, so that nothing is resampled again."""
    config = base.get_config()
    resized = type(base).from_config({**config, "position_embedding_shape": config["image_shape"][:2]})
    saved, trained = base.embeddings.position_embeddings, base.embeddings.interpolated_position_embeddings
    resized.set_weights([(trained if weight is saved else weight).numpy() for weight in base.weights])
    return resized


def keep_trained_positions(model: keras.Model) -> None:
    """Copies the trained position embeddings over the saved ones. Call it before saving."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            keep_trained_positions(layer)
    if type(model).__module__.startswith("keras_hub.") and "dinov2" in type(model).__module__.lower():
        require_internals("keras-hub", model, "embeddings")
        require_internals("keras-hub", model.embeddings, *_COPIES)
        saved, trained = (getattr(model.embeddings, name) for name in _COPIES)
        if saved.shape == trained.shape:
            saved.assign(trained.numpy())
