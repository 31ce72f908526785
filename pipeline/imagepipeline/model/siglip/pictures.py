"""SigLIP's picture half (Zhai et al., arXiv 2303.15343): a vision transformer under attention pooling.

It is made of Keras's plainest layers, so an exported model loads without keras-hub, and every product is a
MatMul that OpenVINO and NNCF know. A layer with weights has its name in the checkpoint.
"""

from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
from keras import layers, ops

from imagepipeline.model.siglip.checkpoint import Architecture, Tensors, open_tensors

Tensor: TypeAlias = keras.KerasTensor

_PATCHES, _SCORES, _VALUES = "embeddings", "head.attention.scores", "head.attention.v_proj"
"""The layers whose weights the checkpoint holds in another form."""


def picture_half(folder: Path, shape: tuple[int, int, int], *, with_weights: bool) -> keras.Model:
    """Returns the model from scaled pixels to vectors of length 1, in which a text's logit is linear."""
    sizes = Architecture.of(folder, "vision")
    if with_weights and shape[:2] != (sizes.image_size, sizes.image_size):
        raise ValueError(f"its weights fit only {sizes.image_size}. Set image.size to that.")
    pixels = keras.Input(shape, name="scaled_pixels")
    tokens = _embedded_patches(pixels, sizes)
    for number in range(sizes.num_hidden_layers):
        tokens = _block(tokens, sizes, f"encoder.layers.{number}")
    pooled = _pooled(_norm(tokens, sizes, "post_layernorm"), sizes)
    model = keras.Model(pixels, layers.UnitNormalization(name="unit_length")(pooled), name="siglip")
    if with_weights:
        with open_tensors(folder) as tensors:
            _load(model, tensors.below("vision_model"), sizes)
    return model


def _embedded_patches(pixels: Tensor, sizes: Architecture) -> Tensor:
    """The layer has a bias for each place, which is the position embedding."""
    (_, height, width, channels), side = pixels.shape, sizes.patch_size
    rows, columns = height // side, width // side
    if height % side or width % side:
        pixels = layers.Cropping2D(((0, height % side), (0, width % side)))(pixels)
    strips = ops.reshape(pixels, (-1, rows, side, columns, side * channels))
    patches = ops.reshape(ops.transpose(strips, (0, 1, 3, 2, 4)), (-1, rows * columns, side**2 * channels))
    output_shape = rows * columns, sizes.hidden_size
    return layers.EinsumDense("abc,cd->abd", output_shape, bias_axes="bd", name=_PATCHES)(patches)


def _block(tokens: Tensor, sizes: Architecture, name: str) -> Tensor:
    normed = _norm(tokens, sizes, f"{name}.layer_norm1")
    queries, keys, values = (_heads(normed, sizes, f"{name}.self_attn.{each}_proj") for each in "qkv")
    scores = ops.matmul(queries, ops.transpose(keys, (0, 1, 3, 2)))
    scores = layers.Rescaling(sizes.head_size**-0.5)(scores)
    tokens = tokens + _attended(scores, values, sizes, f"{name}.self_attn.out_proj")
    return tokens + _mlp(_norm(tokens, sizes, f"{name}.layer_norm2"), sizes, f"{name}.mlp")


def _pooled(tokens: Tensor, sizes: Architecture) -> Tensor:
    """All pictures share one query, so its product with a token's key is a dense layer on the token."""
    heads = sizes.num_attention_heads
    scores = layers.Dense(heads, use_bias=False, name=_SCORES)(tokens)
    scores = ops.transpose(ops.reshape(scores, (-1, 1, tokens.shape[1], heads)), (0, 3, 1, 2))
    pooled = _attended(scores, _heads(tokens, sizes, _VALUES), sizes, "head.attention.out_proj")
    pooled = ops.reshape(pooled, (-1, sizes.hidden_size))
    return pooled + _mlp(_norm(pooled, sizes, "head.layernorm"), sizes, "head.mlp")


def _heads(tokens: Tensor, sizes: Architecture, name: str) -> Tensor:
    """Returns a projection of the tokens, as `[pictures, heads, tokens, head_size]`."""
    projected = layers.Dense(sizes.hidden_size, name=name)(tokens)
    split = ops.reshape(projected, (-1, tokens.shape[1], sizes.num_attention_heads, sizes.head_size))
    return ops.transpose(split, (0, 2, 1, 3))


def _attended(scores: Tensor, values: Tensor, sizes: Architecture, name: str) -> Tensor:
    """`scores` are `[pictures, heads, queries, tokens]`."""
    mixed = ops.transpose(ops.matmul(ops.softmax(scores), values), (0, 2, 1, 3))
    joined = ops.reshape(mixed, (-1, scores.shape[2], sizes.hidden_size))
    return layers.Dense(sizes.hidden_size, name=name)(joined)


def _mlp(tokens: Tensor, sizes: Architecture, name: str) -> Tensor:
    hidden = layers.Dense(sizes.intermediate_size, name=f"{name}.fc1")(tokens)
    return layers.Dense(sizes.hidden_size, name=f"{name}.fc2")(ops.gelu(hidden, approximate=True))


def _norm(tokens: Tensor, sizes: Architecture, name: str) -> Tensor:
    return layers.LayerNormalization(epsilon=sizes.layer_norm_eps, name=name)(tokens)


def _load(model: keras.Model, tensors: Tensors, sizes: Architecture) -> None:
    reshaped = _reshaped_weights(tensors, sizes)
    for layer in model.layers:
        if layer.weights:
            layer.set_weights(reshaped.get(layer.name) or tensors.layer(layer.name))


def _reshaped_weights(tensors: Tensors, sizes: Architecture) -> dict[str, list[np.ndarray]]:
    width, by_head = sizes.hidden_size, (sizes.num_attention_heads, sizes.head_size)
    patches = tensors.below("embeddings.patch_embedding")  # A convolution, [width, channels, side, side].
    positions = tensors["embeddings.position_embedding.weight"]
    to_query, to_key, to_value = np.split(tensors["head.attention.in_proj_weight"], 3)
    query_bias, _, value_bias = np.split(
        tensors["head.attention.in_proj_bias"], 3
    )  # Softmax cancels the key's.
    query = (to_query @ tensors["head.probe"].ravel() + query_bias) * sizes.head_size**-0.5
    return {
        _PATCHES: [patches["weight"].transpose(2, 3, 1, 0).reshape(-1, width), positions + patches["bias"]],
        _SCORES: [np.einsum("hsw,hs->wh", to_key.reshape(*by_head, width), query.reshape(by_head))],
        _VALUES: [to_value.T, value_bias],
    }
