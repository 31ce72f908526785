"""From a job file, site defaults and `--set` overrides to a job, or to one clear line for each mistake."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from imagepipeline.names import name_from
from imagepipeline.spec.absurd import absurd_settings
from imagepipeline.spec.job import Job
from imagepipeline.spec.layers import Dotted, Layer, merged
from imagepipeline.spec.notation import parse_argument, parse_yaml
from imagepipeline.spec.problems import describe
from imagepipeline_data.errors import UserError
from imagepipeline_data.limits import MAX_JOB_BYTES
from imagepipeline_data.sources.settings import kind_of_file
from imagepipeline_data.storage import Location
from imagepipeline_data.text import text_from

JOB_SUFFIXES = (".yaml", ".yml", ".json")
_OTHER_ARCHIVES = (".7z", ".rar", ".bz2", ".xz", ".zst")
_SITE_FILE = "~/.config/imagepipeline/site.yaml"
_EXAMPLE = "A job is YAML such as `source: {folder: photos}`."
_JSON_ROWS = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{.*\}\s*\n\{)")
_COCO = re.compile(rb'"(images|annotations)"\s*:\s*\[\s*\{')


def load_job(reference: str, overrides: Sequence[str] = ()) -> Job:
    """Reads a job file, or takes a folder or manifest as a job with only that source."""
    location = Location.parse(reference)
    entry = location.stat() if reference else None
    if entry is None:
        missing = location if reference else '""'
        raise UserError(
            f"{missing} does not exist. Give a job file, a folder of class folders or a manifest."
        )
    if entry.is_folder:
        return _job({"source": {"folder": location.uri}}, overrides, location.parent, location.name)
    name, kind, text = _stem(location.name), kind_of_file(location.name), _read(location)
    if location.name.lower().endswith(_OTHER_ARCHIVES):
        raise UserError(f"{location} is an archive that cannot be read in place. Give a zip, tar or tar.gz.")
    is_list = _JSON_ROWS.match(text) or _COCO.search(text)
    if kind and (is_list or not location.name.lower().endswith(JOB_SUFFIXES)):
        return _job({"source": {kind: location.uri}}, overrides, location.parent, name)
    return _job(_document(text, location.uri), overrides, location.parent, name)


def read_job(text: bytes, overrides: Sequence[str] = ()) -> Job:
    """A job in YAML or JSON that has no file, so that relative paths start at the working folder."""
    return parse_job(_document(text, "standard input"), overrides)


def parse_job(document: Mapping[str, Any], overrides: Sequence[str] = (), *, base: Path | None = None) -> Job:
    """A job given as plain values. Relative paths start at `base`, or else at the working folder."""
    return _job(document, overrides, Location.parse(base or "."), None)


def settings_of(overrides: Sequence[str]) -> dict[str, Any]:
    """Returns what `--set` overrides add up to, as the sections of a job file."""
    return functools.reduce(merged, (layer for _, layer in map(_override_layer, overrides)), {})


def _job(document: Mapping[str, Any], overrides: Sequence[str], base: Location, name: str | None) -> Job:
    site_file, site = _site_defaults()
    commons = site.pop("source", {}).get("commons")
    layers = {site_file: site, "": _spelt_out(document, Layer(base), "")}
    job = merged(merged({}, site), layers[""])
    for origin, layer in map(_override_layer, overrides):
        layers[origin] = layer
        job = merged(job, layer)
    _lay_beneath_commons(commons, job)
    if "source" not in job:
        raise UserError(f"source: this setting is required. {_EXAMPLE}")
    job.setdefault("name", name_from(name or _name_of(job["source"])))
    try:
        valid = Job.model_validate(job)
        problems = list(absurd_settings(valid))
    except ValidationError as error:
        problems = list(describe(error, job))
    if problems:
        raise UserError("\n".join(_credited(line, _origin(setting, layers)) for setting, line in problems))
    return valid


def _read(file: Location) -> bytes:
    try:
        with file.open() as stream:
            return stream.read(MAX_JOB_BYTES + 1)
    except (PermissionError, IsADirectoryError) as error:
        raise UserError(f"{file} cannot be read: {error.strerror}.") from None


def _document(data: bytes, origin: str) -> Mapping[str, Any]:
    if len(data) > MAX_JOB_BYTES:
        raise UserError(
            f"{origin} is over the limit of {MAX_JOB_BYTES >> 20} MiB for a job. Put lists in a manifest."
        )
    text = text_from(data).content
    if "\0" in text:
        raise UserError(f"{origin} is not text. Give a job file, a folder of class folders or a manifest.")
    document = parse_yaml(text, origin)
    if document is not None and not isinstance(document, Mapping):
        raise UserError(f"{origin} has no `key: value` lines. {_EXAMPLE}")
    return document or {}


def _override_layer(override: str) -> tuple[str, dict[str, Any]]:
    origin = f"--set {override.partition('=')[0]}"
    return origin, _spelt_out(_override(override), Layer(Location.parse("."), is_override=True), origin)


def _override(override: str) -> Any:
    key, equals, text = override.partition("=")
    parts = [part.strip() for part in key.split(".")]
    if not (equals and all(parts)):
        raise UserError(f'--set "{override}" is not KEY=VALUE. Write it as in --set train.epochs=10.')
    value = parse_argument(text, f"--set {key}")
    for part in reversed(parts):
        value = Dotted({part: value})
    return value


def _spelt_out(document: Mapping[str, Any], layer: Layer, origin: str) -> dict[str, Any]:
    try:
        spelt = layer.spelt_out(document, Job)
    except RecursionError:
        raise UserError(f"{origin or 'The job'} is nested too deeply.") from None
    if layer.problems:
        raise UserError("\n".join(_credited(problem, origin) for problem in layer.problems))
    return spelt


def _site_defaults() -> tuple[str, dict[str, Any]]:
    """The file's name and its settings, in which `contact` is short for `source.commons.contact`."""
    chosen = os.environ.get("IMAGEPIPELINE_SITE")
    file = Location.parse(chosen or _SITE_FILE)
    if not file.exists():
        if chosen:
            raise UserError(f"IMAGEPIPELINE_SITE: {file} does not exist. Correct the variable, or unset it.")
        return file.uri, {}
    document = dict(_document(_read(file), file.uri))
    contact = document.pop("contact", None)
    site = merged({}, _spelt_out(document, Layer(file.parent), file.uri))
    source = site.get("source", {})
    if (
        site.keys() & {"name", "test_sets", "schedule"}
        or not isinstance(source, dict)
        or source.keys() - {"commons"}
    ):
        raise UserError(
            f"{file} holds defaults for every job, so it cannot have a name, a schedule, test sets or a "
            "source other than settings for commons. Move those to the job."
        )
    return file.uri, merged({"source": {"commons": {"contact": str(contact)}}} if contact else {}, site)


def _lay_beneath_commons(defaults: Any, job: dict[str, Any]) -> None:
    """The site's settings for Commons go only beneath the sources that use it."""
    test_sets = job.get("test_sets")
    for source in [job.get("source"), *(test_sets.values() if isinstance(test_sets, dict) else ())]:
        if isinstance(source, dict) and isinstance(source.get("commons"), dict):
            source["commons"] = merged(defaults, source["commons"])


def _name_of(source: Any) -> str:
    """Names a job that has no file: after its folder or manifest, or else its kind of source."""
    for kind, where in source.items() if isinstance(source, dict) else ():
        if isinstance(where, dict) and kind != "pixels":
            paths = where.get("path") or where.get("train") or [kind]
            path = PurePosixPath(str(paths[0] if isinstance(paths, list) else paths))
            is_folder = kind == "folder" and kind_of_file(path.name) != kind
            return path.name if is_folder else _stem(path.name)
    return ""


def _stem(name: str) -> str:
    return PurePosixPath(name).stem.removesuffix(".tar")


def _origin(setting: tuple[Any, ...], layers: Mapping[str, Any]) -> str:
    """The highest layer that gives this setting a plain value."""
    for origin, value in reversed(list(layers.items())):
        for part in setting:
            value = value.get(part, {}) if isinstance(value, dict) else value
        if not isinstance(value, dict):
            return origin
    return ""


def _credited(problem: str, origin: str) -> str:
    return f"{problem} (From {origin})" if origin else problem
