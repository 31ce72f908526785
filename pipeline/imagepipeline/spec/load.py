"""From a job file, site defaults and `--set` overrides to a job, or to one clear error."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from imagepipeline.names import name_from
from imagepipeline.spec.job import Job
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location

JOB_SUFFIXES = (".yaml", ".yml", ".json")


def load_job(reference: str, overrides: Sequence[str] = ()) -> Job:
    """Reads a job file, or takes a folder or manifest as a job with only that source."""
    location = Location.parse(reference)
    entry = location.stat()
    if entry is None:
        raise UserError(
            f"{location} does not exist. Give a job file, a folder of class folders or a manifest."
        )
    stem, suffix = (location.name, "") if entry.is_folder else os.path.splitext(location.name)
    if suffix.lower() in JOB_SUFFIXES:
        document, base = _parse_yaml(location.read_bytes(), location.uri), Path(location.parent.path)
    else:
        document, base = {"source": {"folder" if entry.is_folder else "manifest": location.uri}}, Path.cwd()
    return parse_job({"name": name_from(stem), **document}, overrides, base=base)


def parse_job(document: Mapping[str, Any], overrides: Sequence[str] = (), *, base: Path | None = None) -> Job:
    """Validates a job given as plain values. Relative paths start at `base`, or else at the working folder."""
    merged = dict(document)
    for override in overrides:
        key, _, text = override.partition("=")
        value = _parse_yaml(text, f"--set {key}")
        for part in reversed(key.split(".")):
            value = {part: value}
        merged = _merge(merged, value)
    try:
        return Job.model_validate(merged, context={"base": base or Path.cwd()})
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'job'}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise UserError("\n".join(problems)) from None


def _parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


def _merge(below: Any, above: Any) -> Any:
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return {**below, **{key: _merge(below.get(key), value) for key, value in above.items()}}
    return above
