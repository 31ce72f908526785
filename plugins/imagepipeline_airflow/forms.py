"""The ways to say what to train. Each has its fields, and reads them into a request for ingest."""

import json
import mimetypes
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from imagepipeline.artifacts.registry import Registry
from imagepipeline.model.backbones import refuse_unknown_preset
from imagepipeline.spec import Job, load_job, parse_job
from imagepipeline.spec.load import JOB_SUFFIXES, read_job
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline_airflow.compat import Param
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.params import (
    in_form_words,
    number,
    number_in,
    optional,
    overrides_from,
    required,
    task_param,
)
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.settings import CommonsSettings, classes_from_text
from imagepipeline_data.sources.settings import kind_of_file
from imagepipeline_data.storage import Location, Store

Params = Mapping[str, Any]

_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_LINES = (
    'One class a line: a category, the address of its page, or "class: Category | Category". '
    'Write "Category:" before a name that holds a colon.'
)


@dataclass(frozen=True)
class Request:
    job: str
    """A path or URI, or `-` for the job in `text`."""
    overrides: Sequence[str] = ()
    text: bytes = b""

    @classmethod
    def for_document(cls, job: Mapping[str, Any]) -> "Request":
        return cls("-", text=json.dumps(job, ensure_ascii=False).encode())

    def load(self, overrides: Sequence[str]) -> Job:
        return read_job(self.text, overrides) if self.text else load_job(self.job, overrides)


class Form(Protocol):
    def fields(self) -> dict[str, Param]: ...

    def read(self, params: Params) -> Request:
        """Reads the form's own fields. `request_from` adds those that all forms have."""


@dataclass(frozen=True)
class JobFileForm:
    file: Path

    def fields(self) -> dict[str, Param]:
        return {}

    def read(self, params: Params) -> Request:
        return Request(str(self.file))


@dataclass(frozen=True)
class SourceForm:
    jobs: Path

    def fields(self) -> dict[str, Param]:
        return {
            "source": required(
                "Source",
                f"A folder, an archive, a manifest or a job file. {where_paths_start(self.jobs)}",
            ),
            "name": optional(
                "Model name", "Its name in the registry. The default is the job's, or the folder's."
            ),
            **task_param(),
        }

    def read(self, params: Params) -> Request:
        source = located(params["source"], self.jobs)
        _check_source(source, self.jobs)
        # Whoever wrote a manifest elsewhere must not choose what a worker fetches.
        return Request(source.uri, [] if _is_trusted(source, self.jobs) else ["source.web.hosts=[]"])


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
        given, mistakes = {"contact": params["contact"]}, Mistakes()
        for key in ("classes", "depth", "cap"):
            with mistakes.noted():
                given[key] = _classes(params) if key == "classes" else number_in(params, key)
        mistakes.refuse()
        commons = {key: value for key, value in given.items() if value not in (None, "")}
        return Request.for_document({"source": {"commons": commons}})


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
        return Request.for_document(job)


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


def request_from(form: Form, params: Params, mistakes: Mistakes) -> Request:
    """Reads a whole form. One error has all of its mistakes, and those in `mistakes` already."""
    overrides = overrides_from(params, mistakes)
    try:
        request = form.read(params)
    except UserError as error:
        mistakes.add(error)
        # The other fields can be checked on any source.
        request = Request.for_document({"source": {"folder": "."}})
        overrides = [each for each in overrides if not each.startswith("source.")]
    request = replace(request, overrides=[*overrides, *request.overrides])
    _check_job(request, params, mistakes)
    mistakes.refuse()
    return request


def _check_job(request: Request, params: Params, mistakes: Mistakes) -> None:
    """A job is checked in rounds, of which one mistake hides the later. So it is tried again without each."""
    overrides = list(request.overrides)
    while True:
        try:
            job = request.load(overrides)
            if params.get("backbone"):
                refuse_unknown_preset(job.model)
            return
        except UserError as error:
            mistakes.add(UserError(in_form_words(str(error), params.get("overrides") or ())))
            blamed = re.findall(r"--set ([\w.-]+)", str(error))
        if (rest := [each for each in overrides if each.partition("=")[0] not in blamed]) == overrides:
            return
        overrides = rest


def where_paths_start(jobs: Path) -> str:
    return f"A relative path starts at the jobs folder, {jobs}."


def unquoted(path: str) -> str:
    """File managers and terminals put quotes around a path that is copied."""
    path = path.strip()
    return path[1:-1] if len(path) > 2 and path[0] + path[-1] in _QUOTES else path


def located(path: str, jobs: Path) -> Location:
    """Returns the place that a trigger names. Relative paths start at the jobs folder."""
    path = unquoted(path)
    return Location.parse(path if "://" in path else jobs / os.path.expanduser(path))  # noqa: PTH111


def _check_source(source: Location, jobs: Path) -> None:
    entry, is_job = source.stat(), source.name.lower().endswith(JOB_SUFFIXES)
    if entry is None:
        raise UserError(f"Source: {source} does not exist on the worker. {where_paths_start(jobs)}")
    if entry.is_folder or (kind_of_file(source.name) and not is_job):
        return
    if (mimetypes.guess_type(source.name)[0] or "").startswith("image/"):
        raise UserError(f"Source: {source} is a single picture. Give a folder, an archive or a manifest.")
    # Any other file is read as a job, whatever it is called.
    if _is_trusted(source, jobs):
        return
    if is_job:
        raise UserError(
            f"Source: {source} is outside the jobs folder. A job file can run code, so a trigger may name "
            f"only those in {jobs}. Move it there."
        )
    raise UserError(
        f"Source: {source} is not a folder, a zip or tar archive, or a manifest. Give one of those, or a job "
        f"file in {jobs}."
    )


def _is_trusted(location: Location, jobs: Path) -> bool:
    return location.is_local and Path(location.path).is_relative_to(os.path.normpath(jobs))


def _classes(params: Params) -> dict[str, Any]:
    classes = classes_from_text(params["categories"])
    if not classes:
        raise UserError("Categories: there are none. Give one category a line.")
    return classes
