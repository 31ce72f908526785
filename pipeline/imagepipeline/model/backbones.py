"""What a `model.backbone` name stands for, as far as that can be known without TensorFlow."""

import difflib
import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.errors import UserError, did_you_mean

_PRESET_NAME = re.compile(r'^    "([^"]+)": ', re.MULTILINE)
_SIGLIP_2 = re.compile("hf://[^/]+/siglip2-")
_APACHE = "Apache 2.0"


@dataclass(frozen=True)
class Preset:
    """A network in a folder of files, from Hugging Face or from keras-hub."""

    handle: str
    size: int | None = None
    """The only size that its weights fit, if there is one."""
    square: bool = False
    licence: str | None = None
    """As the model's own card states it."""


@dataclass(frozen=True)
class KerasApplication:
    """A network in `keras.applications`."""

    name: str


SHORT_NAMES: dict[str, Preset | KerasApplication] = {
    "dinov2-base": Preset("hf://facebook/dinov2-base", square=True, licence=_APACHE),
    "dinov2-small": Preset("hf://facebook/dinov2-small", square=True, licence=_APACHE),
    "mobilenetv2": KerasApplication("MobileNetV2"),
    "resnet18": Preset("hf://timm/resnet18.a1_in1k", licence=_APACHE),
    "resnet50": Preset("hf://timm/resnet50.a1_in1k", licence=_APACHE),
    "siglip2-base": Preset("hf://google/siglip2-base-patch16-224", size=224, licence=_APACHE),
    "vit-base": Preset("hf://google/vit-base-patch16-224", size=224, licence=_APACHE),
}
_BY_HANDLE = {each.handle: each for each in SHORT_NAMES.values() if isinstance(each, Preset)}

TEXT_BACKBONE = "siglip2-base"
"""The backbone for work that needs a text half, where the job's own has none."""

APPLICATIONS = (
    *(f"ConvNeXt{size}" for size in ("Tiny", "Small", "Base", "Large", "XLarge")),
    *(f"DenseNet{depth}" for depth in (121, 169, 201)),
    *(f"EfficientNetB{size}" for size in range(8)),
    *(f"EfficientNetV2{size}" for size in ("B0", "B1", "B2", "B3", "S", "M", "L")),
    *(f"Inception{kind}" for kind in ("V3", "ResNetV2")),
    *(f"MobileNet{kind}" for kind in ("", "V2", "V3Small", "V3Large")),
    *(f"NASNet{size}" for size in ("Mobile", "Large")),
    *(f"ResNet{depth}{kind}" for depth in (50, 101, 152) for kind in ("", "V2")),
    "VGG16",
    "VGG19",
    "Xception",
)


def backbone_named(name: str) -> Preset | KerasApplication:
    """Case, dashes and underscores count only where they must: `ResNet50` is Keras's, `resnet50` timm's."""
    if name in APPLICATIONS:
        return KerasApplication(name)
    known = {**{each: KerasApplication(each) for each in APPLICATIONS}, **SHORT_NAMES}
    if found := {_plain(each): backbone for each, backbone in known.items()}.get(_plain(name)):
        return found
    if "://" in name or "_" in name:  # Only keras-hub knows its presets, and each has an underscore.
        return _BY_HANDLE.get(name) or Preset(name)
    raise _unknown(name, known)


def licence_of(name: str) -> str:
    """Returns the licence of a backbone's pretrained weights, or says where it stands."""
    backbone = backbone_named(name)
    if isinstance(backbone, KerasApplication):
        return f"see the terms for `keras.applications.{backbone.name}`"
    return f"{backbone.licence or 'see the terms'} for `{backbone.handle}`"


def has_text_half(settings: ModelSettings) -> bool:
    """Whether the backbone was trained with a text model, whose vectors its features can be compared with."""
    backbone = backbone_named(settings.backbone_name) if settings.backbone_name else None
    return settings.pretrained and isinstance(backbone, Preset) and bool(_SIGLIP_2.match(backbone.handle))


def refuse_unknown_preset(settings: ModelSettings) -> None:
    """Catches a misspelt preset before any picture is decoded, on a host that has keras-hub."""
    name = settings.backbone_name
    if name and not settings.weights and "://" not in name and backbone_named(name) == Preset(name):
        presets = keras_hub_presets()
        if presets and name not in presets and not Path(name).exists():
            raise _unknown(name, [*SHORT_NAMES, *APPLICATIONS, *presets])


def keras_hub_presets() -> set[str]:
    """Reads the presets' names from keras-hub 0.32's source, since importing it starts TensorFlow."""
    package = importlib.util.find_spec("keras_hub")
    files = (
        Path(package.origin).parent.glob("src/models/*/*_presets.py") if package and package.origin else ()
    )
    return {name for file in files for name in _PRESET_NAME.findall(file.read_text(encoding="utf-8"))}


def _unknown(name: str, known: Iterable[str]) -> UserError:
    hint = did_you_mean(name, difflib.get_close_matches(name, list(known), n=1) or SHORT_NAMES)
    other = (
        "A handle is written as in hf://timm/resnet34.a1_in1k."
        if "/" in name
        else "A keras-hub preset also works."
    )
    return UserError(f'model.backbone: there is no backbone called "{name}". {hint} {other}')


def _plain(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())
