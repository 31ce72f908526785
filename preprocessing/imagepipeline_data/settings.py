"""What every section of a job has in common: strict keys, immutability and anchored paths."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from imagepipeline_data.errors import did_you_mean
from imagepipeline_data.storage import Location


class Settings(BaseModel):
    """A frozen value that refuses unknown keys and survives a round trip through JSON."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turns a section's shorthand, such as a bare path, into its mapping."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any, info: ValidationInfo) -> Any:
        value = cls.expand({} if value is None else value)
        if isinstance(value, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            if (info.context or {}).get("drop_unknown"):  # For a job that another release stored.
                return {key: each for key, each in value.items() if key in known}
            for key in value:
                if key not in known:
                    raise ValueError(f'unknown key "{key}". {did_you_mean(str(key), known)}')
        return value


def _anchor(path: str, info: ValidationInfo) -> str:
    if "://" in path:
        return Location.parse(path).uri
    base = (info.context or {}).get("base", Path.cwd())
    return os.path.normpath(Path(base) / Path(path).expanduser())


PathSetting = Annotated[str, Field(min_length=1), AfterValidator(_anchor)]
"""A local path or a URI. A relative path starts at `base` in the validation context: the job's folder."""


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give the value of black and then the higher one of white, as in [0, 1]")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ascending)]

HOOK_PATTERN = r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$"
HookSetting = Annotated[str, Field(pattern=HOOK_PATTERN)]
"""The user's own function, as `module:function`."""
