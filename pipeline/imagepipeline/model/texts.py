"""What a text-image backbone makes of texts. Each text passes through it once, and takes no TensorFlow."""

import hashlib
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import stored_rows
from imagepipeline.artifacts.exports import key_of_given_weights
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.model.backbones import TEXT_BACKBONE, Preset, backbone_named, has_text_half
from imagepipeline.model.weights import preset_files
from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.keys import key_of
from imagepipeline_data.progress import activity
from imagepipeline_data.storage import Store

ENCODER_VERSION = 1
"""Raise this when the same text would get another vector, so that the cache starts afresh."""

log = logging.getLogger(__name__)


class TextVectors(NamedTuple):
    vectors: np.ndarray
    """`[texts, width]`. Each has length 1, as the backbone's features do."""
    scale: float
    bias: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Returns the log-odds that each text describes each picture, as `[pictures, texts]`."""
        return self.scale * features @ self.vectors.T + self.bias


def text_vectors(store: Store, settings: ModelSettings, texts: Sequence[str]) -> TextVectors:
    """Returns the vectors of one or more texts. Only a text that the store lacks loads the text half."""
    preset = backbone_named(str(settings.backbone_name)) if has_text_half(settings) else None
    if not isinstance(preset, Preset):
        raise UserError(
            f"This model cannot compare pictures with texts. Set model.backbone to {TEXT_BACKBONE}, "
            "with its pretrained weights."
        )
    key = key_of(ENCODER_VERSION, key_of_given_weights(settings) or preset.handle)
    cache = Cache(store, layout.TEXTS.at(store, key))
    sha1s = pa.array([hashlib.sha1(text.encode()).hexdigest() for text in texts])

    def read() -> np.ndarray:
        if missing := cache.missing(sha1s).tolist():
            rows = _encoded(store, preset, settings, [texts[at] for at in missing])
            with cache.writer() as writer:
                for at, row in zip(missing, rows, strict=True):
                    writer.add(sha1s[at].as_py(), row.tobytes())
        return np.stack([np.frombuffer(each, "<f4") for each in cache.read(stored_rows(cache, sha1s))])

    rows = retry_after_repair(store, read)
    return TextVectors(rows[:, :-2], *rows[0, -2:].tolist())


def _encoded(store: Store, preset: Preset, settings: ModelSettings, texts: Sequence[str]) -> np.ndarray:
    """Returns the cache's values: each text's vector, followed by the scale and the bias."""
    from imagepipeline.model.siglip.text import encode_texts

    log.info("Passing %s through the text half of %s", counted(len(texts), "text"), settings.backbone_name)
    with activity("running the text half"), preset_files(store, preset, settings).local_copy() as folder:
        try:
            vectors, *scale_and_bias = encode_texts(folder, texts)
        except (ValueError, FileNotFoundError, NotADirectoryError) as error:
            raise UserError(
                f"The text half of {settings.weights or preset.handle} cannot be read: {error}. "
                f"It needs the files that `hf download {preset.handle.removeprefix('hf://')}` fetches."
            ) from None
    return np.hstack([vectors, np.tile(scale_and_bias, (len(texts), 1))], dtype="<f4")
