"""Pretrained weights: fetched once into the store, so that later runs and other hosts need no network.

`gc` never frees them, so nothing pins them.
"""

import logging
from collections.abc import Callable
from pathlib import Path

from imagepipeline.artifacts import layout
from imagepipeline.model.backbones import KerasApplication, Preset
from imagepipeline.model.hub import download_from_hugging_face
from imagepipeline.names import name_from
from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.errors import RetriableError, UserError, did_you_mean
from imagepipeline_data.keys import key_of
from imagepipeline_data.proxies import check_proxy_variables
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.outputs import Output

APPLICATION_FILE = "imagenet.weights.h5"

log = logging.getLogger(__name__)


def preset_files(store: Store, preset: Preset, settings: ModelSettings) -> Location | Output:
    """Returns `model.weights`, or the store's download. From scratch, that holds only the architecture."""
    if settings.weights:
        return Location.parse(settings.weights)
    with_weights = settings.pretrained
    download = download_from_hugging_face if preset.handle.startswith("hf://") else _download_with_keras_hub
    return _fetched(
        store, preset.handle, with_weights, lambda folder: download(preset.handle, with_weights, folder)
    )


def stored_application_weights(
    store: Store, application: KerasApplication, shape: tuple[int, int, int]
) -> Output:
    def download(folder: Path) -> None:
        import keras

        model = getattr(keras.applications, application.name)(include_top=False, input_shape=shape)
        model.save_weights(folder / APPLICATION_FILE)

    has_weights_for_each_size = application.name in ("MobileNet", "MobileNetV2")
    variant = shape if has_weights_for_each_size else None
    return _fetched(store, application.name, variant, download)


def _fetched(store: Store, name: str, variant: object, download: Callable[[Path], str | None]) -> Output:
    """`download` fills a folder, and returns the revision if its origin has one."""

    def write(draft: Location) -> Json:
        log.info("Fetching %s into the store", name)
        with draft.local_draft() as folder:
            try:
                revision = download(folder)
            except UserError:
                raise
            except Exception as error:  # Keras 3.15 raises a bare Exception when a download fails.
                if not isinstance(error, OSError):  # Then it may never have got as far as the network.
                    check_proxy_variables()
                raise RetriableError(
                    f"Could not download {name}: {error}\nTry again, set https_proxy if this host "
                    "needs one, or fetch the weights elsewhere and give their path as model.weights."
                ) from error
        return {"origin": name, "revision": revision}

    return store.build(layout.WEIGHTS.at(store, f"{name_from(name)}-{key_of(name, variant)}"), write)


def _download_with_keras_hub(handle: str, with_weights: bool, folder: Path) -> None:
    import keras_hub

    presets = keras_hub.models.Backbone.presets
    if "://" not in handle and handle not in presets:
        choices = keras_hub.models.ImageClassifier.presets
        raise UserError(
            f'model.backbone: keras-hub has no preset "{handle}". {did_you_mean(handle, choices)}'
        )
    keras_hub.models.Backbone.from_preset(handle, load_weights=with_weights).save_to_preset(str(folder))
    keras_hub.layers.ImageConverter.from_preset(handle).save_to_preset(str(folder))
