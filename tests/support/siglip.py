"""Very small SigLIP 2 checkpoints in Google's format, written without TensorFlow."""

import io
import json

import numpy as np
import sentencepiece
from safetensors.numpy import load_file, save_file

from tests.support import tiny

WIDTH, HIDDEN, HEADS, LAYERS, TOKENS = 16, 24, 2, 2, 32

PIXELS = np.float32([tiny.picture(colour, 0, (tiny.SIZE, tiny.SIZE)) for colour in ("red", "green")])
TEXTS = ("a photo of RED", "", "green " * TOKENS)
LOGITS = [[-9.7915, -5.1046, -12.4407], [-12.6476, -7.8961, -10.9013]]
"""What Transformers gives for those with `write_random`'s checkpoint. tests/backbones checks that."""


def write_random(folder, size=tiny.SIZE, seed=0):
    """Every weight counts in this one, so it shows a wrong wiring. Returns the `model` section."""
    folder.mkdir(parents=True, exist_ok=True)
    random, patch, pieces = np.random.default_rng(seed), size // 4, _write_tokenizer(folder)
    shapes = {
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, patch, patch),
        "vision_model.embeddings.patch_embedding.bias": (WIDTH,),
        "vision_model.embeddings.position_embedding.weight": (16, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (pieces, WIDTH),
        "text_model.embeddings.position_embedding.weight": (TOKENS, WIDTH),
    }
    for name, shape in _layers().items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = {name: random.normal(0, 0.4, shape) for name, shape in shapes.items()}
    tensors["vision_model.embeddings.patch_embedding.weight"] /= patch
    tensors |= {name: 1 + each for name, each in tensors.items() if _is_scale_of_norm(name)}
    _save(folder, tensors | {"logit_scale": np.log([20]), "logit_bias": np.array([-12])})

    half = {"hidden_size": WIDTH, "intermediate_size": HIDDEN}
    half |= {"num_attention_heads": HEADS, "num_hidden_layers": LAYERS}
    text = {"vocab_size": pieces, "max_position_embeddings": TOKENS, "bos_token_id": 2, "eos_token_id": 1}
    config = {"vision_config": half | {"image_size": size, "patch_size": patch}, "text_config": half | text}
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip", **config}))
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return {"backbone": "hf://tests/siglip2-tiny", "weights": str(folder)}


def write_tiny(folder, size=tiny.SIZE):
    """In this one, a text that names a colour matches `tiny.picture` of it. Other words mean nothing.

    A patch's mean colour and a colour's name are embedded alike, and both halves do little but average.
    """
    model, patch = write_random(folder, size), size // 4
    tensors = {
        name: np.ones_like(each) if _is_scale_of_norm(name) else each if "logit" in name else each / 20
        for name, each in load_file(folder / "model.safetensors").items()
    }
    colour_axes = np.kron(np.eye(WIDTH // 2, 3), [[1], [-1]])
    tensors["vision_model.embeddings.patch_embedding.weight"] += colour_axes[..., None, None] / patch**2
    tensors["vision_model.head.attention.in_proj_weight"][-WIDTH:] = np.eye(WIDTH)
    tensors["vision_model.head.attention.out_proj.weight"] = np.eye(WIDTH)

    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    tensors["text_model.embeddings.position_embedding.weight"] *= 0
    tensors["text_model.embeddings.token_embedding.weight"] *= 0
    for name, colour in tiny.COLOURS.items():
        embedded = colour_axes @ (np.array(colour) / 127.5 - 1)
        tensors["text_model.embeddings.token_embedding.weight"][tokenizer.encode(name)] = embedded
    tensors["text_model.encoder.layers.0.self_attn.v_proj.weight"] = np.eye(WIDTH)
    tensors["text_model.encoder.layers.0.self_attn.out_proj.weight"] = np.eye(WIDTH)
    tensors["text_model.head.weight"] = np.eye(WIDTH)
    tensors |= {
        name: 0 * each for name, each in tensors.items() if name.startswith("text") and "bias" in name
    }
    tensors["text_model.head.bias"][-1] = 0.01  # All that is left of a text without a colour.
    _save(folder, tensors)
    return model


def _layers():
    """The shape of the weight of each dense layer and norm."""
    square, norm, mlp = (WIDTH, WIDTH), (WIDTH,), {"mlp.fc1": (HIDDEN, WIDTH), "mlp.fc2": (WIDTH, HIDDEN)}
    block = {"layer_norm1": norm, "layer_norm2": norm, **mlp}
    block |= {f"self_attn.{each}_proj": square for each in ("q", "k", "v", "out")}
    encoder = {f"encoder.layers.{at}.{name}": shape for at in range(LAYERS) for name, shape in block.items()}
    pooling = {f"head.{name}": shape for name, shape in (mlp | {"attention.out_proj": square}).items()}
    halves = {
        "vision_model": encoder | pooling | {"post_layernorm": norm, "head.layernorm": norm},
        "text_model": encoder | {"final_layer_norm": norm, "head": square},
    }
    return {f"{half}.{name}": shape for half, layers in halves.items() for name, shape in layers.items()}


def _is_scale_of_norm(name):
    return "norm" in name and name.endswith(".weight")


def _write_tokenizer(folder):
    """Returns how many pieces it has. The first four are Gemma's, and then come the colours."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a photo of"]),
        model_writer=(written := io.BytesIO()),
        model_type="char",
        user_defined_symbols=list(tiny.COLOURS),
        add_dummy_prefix=False,
        hard_vocab_limit=False,
        minloglevel=2,
        **{"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3},
    )
    (folder / "tokenizer.model").write_bytes(written.getvalue())
    return len(sentencepiece.SentencePieceProcessor(model_proto=written.getvalue()))


def _save(folder, tensors):
    save_file(
        {name: np.array(each, "float32") for name, each in tensors.items()}, folder / "model.safetensors"
    )
