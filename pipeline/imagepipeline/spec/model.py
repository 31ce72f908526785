"""The `model` section of a job."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from imagepipeline_data.settings import HookSetting, PathSetting, Settings

DEFAULT_BACKBONE = "dinov2-small"


class WarmStartSettings(Settings):
    path: PathSetting | None = None
    """A Keras file, a TensorFlow checkpoint or its folder, a SavedModel, or an earlier run."""
    model: str | None = None
    """A model in the registry."""
    version: PositiveInt | None = None
    """Which version of `model`. The default is the one that is current at ingest."""
    names: PathSetting | None = None
    """A `var_name.json` that maps `layer/weight` to names in the checkpoint."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.model is None):
            raise ValueError(
                "give either `path` (a file, a checkpoint or a run) or `model` (a registry name)"
            )
        if self.version and not self.model:
            raise ValueError("`version` goes with `model`, not with `path`")
        return self


class ModelSettings(Settings):
    backbone: str | None = None
    """A pretrained network by name, under a new head. The default is `dinov2-small`."""
    json_file: PathSetting | None = Field(None, alias="json")
    """A whole model, as written by `model.to_json()` in Keras 2 or 3."""
    factory: HookSetting | None = None
    """A function from `(input_shape, classes)` to a whole model."""
    weights: PathSetting | None = None
    """The backbone's pretrained weights, in place of a download."""
    pretrained: bool = True
    """False trains the backbone from scratch."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Dropout in the new head."""
    mean: float | tuple[float, ...] | None = None
    """Subtracted from pixels of 0 to 255, in place of the backbone's own. One number, or one a channel."""
    scale: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """What pixels are multiplied by after that."""
    warm_start: WarmStartSettings | None = None
    """Earlier weights to start from. A bare path will do."""
    precision: Literal["float32", "int8"] = "float32"
    """int8 runs a frozen backbone faster on CPUs that have VNNI."""

    @model_validator(mode="after")
    def _has_one_architecture(self) -> Self:
        choices = {"backbone": self.backbone, "json": self.json_file, "factory": self.factory}
        given = [key for key, value in choices.items() if value]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each describe the whole model. Keep one of them.")
        if (self.json_file or self.factory) and (
            self.weights or self.dropout is not None or not self.pretrained
        ):
            raise ValueError(
                f"weights, pretrained and dropout go with backbone, not with {given[0]}. "
                "Set them in your own model, and load its weights with warm_start."
            )
        if self.weights and not self.pretrained:
            raise ValueError("weights would load what `pretrained: false` leaves out. Keep one of them.")
        return self

    @property
    def backbone_name(self) -> str | None:
        """The backbone to use, or None when the user brings the whole model."""
        return None if self.json_file or self.factory else self.backbone or DEFAULT_BACKBONE
