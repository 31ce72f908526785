"""The `source` section of a job."""

from typing import Any, Self

from pydantic import model_validator

from imagepipeline_data.settings import PathSetting, Settings


class FolderSettings(Settings):
    path: PathSetting

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class SourceSettings(Settings):
    folder: FolderSettings | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.folder is None:
            raise ValueError("say where the pictures are, as in `source: {folder: photos}`")
        return self
