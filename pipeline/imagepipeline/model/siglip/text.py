"""SigLIP 2's text half. It never trains or ships, and sees a few dozen texts, so NumPy runs it.

It holds one array of weights at a time, and reads only those token embeddings that the texts use.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import softmax

from imagepipeline.model.siglip.checkpoint import TOKENIZER, Architecture, Tensors, open_tensors

_BATCH = 16


def encode_texts(folder: Path, texts: Sequence[str]) -> tuple[np.ndarray, float, float]:
    """Returns a vector of length 1 for each text, and the scale and bias that turn a cosine into a logit."""
    sizes = Architecture.of(folder, "text")
    with open_tensors(folder) as tensors:
        half = tensors.below("text_model")
        positions = half["embeddings.position_embedding.weight"]
        ids = _token_ids(folder / TOKENIZER, texts, len(positions))
        batches = np.split(ids, range(_BATCH, len(ids), _BATCH))
        embedded = (half.rows("embeddings.token_embedding.weight", each) + positions for each in batches)
        vectors = np.vstack([_encoded(tokens, half, sizes) for tokens in embedded])
        return vectors, np.exp(tensors["logit_scale"]).item(), tensors["logit_bias"].item()


def _token_ids(file: Path, texts: Sequence[str], length: int) -> np.ndarray:
    """Tokenizes as its training did: in lower case, and cut or padded to a length that nothing masks."""
    from sentencepiece import SentencePieceProcessor

    try:
        tokenizer = SentencePieceProcessor(model_file=str(file))
    except (OSError, RuntimeError):
        raise ValueError(f"its {file.name} is missing, or is no SentencePiece model") from None
    ids = np.full((len(texts), length), tokenizer.pad_id())
    for row, text in zip(ids, texts, strict=True):
        tokens = [*tokenizer.encode(text.lower())[: length - 1], tokenizer.eos_id()]
        row[: len(tokens)] = tokens
    return ids


def _encoded(tokens: np.ndarray, half: Tensors, sizes: Architecture) -> np.ndarray:
    """`tokens` are `[texts, tokens, width]`. NumPy multiplies text by text, so company changes no vector."""
    for number in range(sizes.num_hidden_layers):
        tokens = _block(tokens, half.below(f"encoder.layers.{number}"), sizes)
    vectors = _dense(_norm(tokens[:, -1:], half, "final_layer_norm", sizes), half, "head")[:, 0]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _block(tokens: np.ndarray, block: Tensors, sizes: Architecture) -> np.ndarray:
    normed, by_head = _norm(tokens, block, "layer_norm1", sizes), (*tokens.shape[:2], -1, sizes.head_size)
    queries, keys, values = (
        _dense(normed, block, f"self_attn.{each}_proj").reshape(by_head).swapaxes(1, 2) for each in "qkv"
    )
    mixed = softmax(queries @ keys.mT * sizes.head_size**-0.5, axis=-1) @ values
    tokens = tokens + _dense(mixed.swapaxes(1, 2).reshape(tokens.shape), block, "self_attn.out_proj")
    hidden = _dense(_norm(tokens, block, "layer_norm2", sizes), block, "mlp.fc1")
    return tokens + _dense(_gelu(hidden), block, "mlp.fc2")


def _dense(values: np.ndarray, tensors: Tensors, name: str) -> np.ndarray:
    kernel, bias = tensors.layer(name)
    return values @ kernel + bias


def _norm(values: np.ndarray, tensors: Tensors, name: str, sizes: Architecture) -> np.ndarray:
    scale, bias = tensors.layer(name)
    deviation = np.sqrt(values.var(axis=-1, keepdims=True) + sizes.layer_norm_eps)
    return (values - values.mean(axis=-1, keepdims=True)) / deviation * scale + bias


def _gelu(x: np.ndarray) -> np.ndarray:
    """The approximation by tanh."""
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
