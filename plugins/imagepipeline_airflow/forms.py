"""The ways to say what to train. Each has its fields, and reads them into a request for ingest."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from imagepipeline.artifacts.registry import Registry
from imagepipeline.spec import parse_job
from imagepipeline.spec.load import JOB_SUFFIXES
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline_airflow.compat import Param
from imagepipeline_airflow.params import number, number_in, optional, overrides_from, required, task_param
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.settings import CommonsSettings, classes_from_text
from imagepipeline_data.sources.settings import kind_of_file
from imagepipeline_data.storage import Location, Store

Params = Mapping[str, Any]

_LINES = (
    'One class a line: a category, the address of its page, or "class: Category | Category". '
    'Write "Category:" before a name that holds a colon.'
)


@dataclass(frozen=True)
class Request:
    job: str
    """A path or URI, or `-` for the job in `text`."""
    overrides: Sequence[str]
    text: bytes = b""

    @classmethod
    def for_document(cls, job: Mapping[str, Any], params: Params) -> "Request":
        return cls("-", overrides_from(params), json.dumps(job, ensure_ascii=False).encode())


class Form(Protocol):
    def fields(self) -> dict[str, Param]: ...

    def read(self, params: Params) -> Request: ...


@dataclass(frozen=True)
class JobFileForm:
    file: Path

    def fields(self) -> dict[str, Param]:
        return {}

    def read(self, params: Params) -> Request:
        return Request(str(self.file), overrides_from(params))


@dataclass(frozen=True)
class SourceForm:
    jobs: Path

    def fields(self) -> dict[str, Param]:
        return {
            "source": required(
                "Source", "A folder or an archive of pictures, a manifest, or a job file in the jobs folder."
            ),
            "name": optional(
                "Model name", "Its name in the registry. The default is the job's, or the folder's."
            ),
            **task_param(),
        }

    def read(self, params: Params) -> Request:
        source = located(params["source"], self.jobs)
        return Request(source, [*overrides_from(params), *restrictions(source, self.jobs)])


class CommonsForm:
    def fields(self) -> dict[str, Param]:
        return {
            "name": required("Model name", "Its name in the registry: letters, digits, dots and dashes."),
            "categories": required(
                "Categories", f"{_LINES} One class alone is learnt against random files.", format="multiline"
            ),
            "contact": optional(
                "Contact",
                "Your e-mail address or user page, which Wikimedia asks for. The site defaults may have one.",
            ),
            **number("depth", "How many levels of subcategories count. The default is none.", minimum=0),
            **number("cap", "The most pictures in a class. The default is all.", minimum=1),
            **task_param(),
        }

    def read(self, params: Params) -> Request:
        given = {"contact": params["contact"]} | {key: number_in(params, key) for key in ("depth", "cap")}
        commons = {key: value for key, value in given.items() if value not in (None, "")}
        return Request.for_document({"source": {"commons": commons | {"classes": _classes(params)}}}, params)


class AddClassesForm:
    """Retrains by the job of the model's current version, so a model that has no job file can grow too."""

    def fields(self) -> dict[str, Param]:
        return {
            "model": required("Model", "A model in the registry that was trained on Commons."),
            "categories": required("New categories", _LINES, format="multiline"),
        }

    def read(self, params: Params) -> Request:
        current = Registry(Store.at(), params["model"].strip()).version().job_with_secrets()
        if current.source.commons is None:
            raise UserError(
                f'"{current.name}" was not trained on Commons. Add the class to its source and train again.'
            )
        job, added = current.model_dump(mode="json"), _classes(params)
        job["source"]["commons"]["added_classes"] = added  # Ingest merges in those added before.
        _drop_one_off_settings(job)
        commons = parse_job(job).source.commons
        if commons and (known := _already_there(commons, current.source.commons)):
            raise UserError(
                f'"{current.name}" already has a class with the name or a category of "{known[0]}". '
                "Leave that line out."
            )
        return Request.for_document(job, params)


def _drop_one_off_settings(job: dict[str, Any]) -> None:
    """What eased the gate or forced a training may have been meant for one version. Stricter limits stay."""
    del job["promote"]["override"], job["train"]["fresh_start"]
    for limit in ("max_changed", "margin"):
        if job["promote"][limit] > PromoteSettings.model_fields[limit].default:
            del job["promote"][limit]


def _already_there(asked: CommonsSettings, current: CommonsSettings) -> list[str]:
    """The classes to add whose name or category the model has, from its job or from an earlier addition."""
    trial = asked.model_copy(update={"classes": current.standing_additions | current.classes})
    return [name for name in asked.added_classes if name not in trial.standing_additions]


def located(source: str, jobs: Path) -> str:
    """The URI of what a trigger names. Relative paths start at the jobs folder."""
    source = source.strip()
    location = Location.parse(source if "://" in source else jobs / os.path.expanduser(source))  # noqa: PTH111
    if _is_trusted(location, jobs):
        return location.uri
    if kind_of_file(location.name) and not location.name.lower().endswith(JOB_SUFFIXES):
        return location.uri
    # Any other file would be read as a job, whatever it is called.
    entry = location.stat()
    if entry is None:
        raise UserError(
            f"source: {location} does not exist on the worker. Give a folder or a manifest there."
        )
    if not entry.is_folder:
        raise UserError(
            f"source: {location} is outside the jobs folder. A job file can run code, so a trigger may name "
            f"only those in {jobs}. Move it there."
        )
    return location.uri


def restrictions(source: str, jobs: Path) -> list[str]:
    """Overrides for a source that a trigger names. Its author must not choose what a worker fetches."""
    return [] if _is_trusted(Location.parse(source), jobs) else ["source.web.hosts=[]"]


def _is_trusted(location: Location, jobs: Path) -> bool:
    return location.is_local and Path(location.path).is_relative_to(os.path.normpath(jobs))


def _classes(params: Params) -> dict[str, Any]:
    classes = classes_from_text(params["categories"])
    if not classes:
        raise UserError("categories: there are none. Give one category a line.")
    return classes
