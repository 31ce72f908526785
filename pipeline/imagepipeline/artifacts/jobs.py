"""Jobs as runs and versions keep them: without their secrets, and readable by any release."""

from __future__ import annotations

import copy
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from imagepipeline.spec import Job
from imagepipeline_data.credentials import public_url
from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Document, Json
from imagepipeline_data.storage.private import protected, read_private, require_protection

REDACTED = "(secret)"
_SECRET_SETTINGS = ("env", "headers", "options", "java_options", "params")
_ADDRESS_SETTINGS = ("api", "proxy", "tracking_uri")

Path = tuple[str, ...]


class Secrets(Document):
    """The values that a stored job leaves out. Only the file's owner may read them, with the key if any."""

    values: list[tuple[Path, Any]]
    salt: str
    """Keeps the file's checksum, which others can see, from giving away a short password."""

    @classmethod
    def of(cls, values: Iterable[tuple[Path, Any]]) -> Secrets:
        return cls(values=list(values), salt=secrets.token_hex(16))

    @classmethod
    def read_private(cls, file: Location) -> Secrets:
        try:
            return cls.parse(read_private(file), file)
        except PermissionError:
            raise UserError(
                f"{file} holds the job's secrets, and belongs to the user who ran it. Act as that user, or "
                "run the job again from its file."
            ) from None

    def protected_for(self, store: Store) -> bytes:
        return protected(self.as_json(), store.root)


def require_safe_secrets(job: Job, store: Store) -> None:
    if hidden := redact(job)[1]:
        names = some_of([".".join(path) for path, _ in hidden.values])
        require_protection(store.root, f"The job's secrets ({names})")


def redact(job: Job) -> tuple[Json, Secrets | None]:
    """The job's settings, fit for anyone to read, and what was taken out of them."""
    settings = job.model_dump(mode="json")
    taken = take_secrets(settings, job)
    return settings, Secrets.of(taken) if taken else None


def take_secrets(settings: Json, job: Job) -> list[tuple[Path, Any]]:
    """Redacts `settings`, which are the job's as some release wrote them, and returns what it took out."""
    taken = []
    for path in _sensitive(job):
        with suppress(KeyError):  # That release did not have this setting.
            section = _section_of(settings, path)
            if (public := _public(section[path[-1]])) != section[path[-1]]:
                taken.append((path, section[path[-1]]))
                section[path[-1]] = public
    return taken


def secret_keys(job: Job, overrides: Iterable[str]) -> list[str]:
    """Returns the keys of those `--set` overrides that are, hold or lie within a secret of the job."""
    _, taken = redact(job)
    hidden = [f"{'.'.join(map(str, path))}." for path, _ in (taken.values if taken else ())]
    return [
        key
        for key in dict.fromkeys(map(key_in, overrides))
        if any(path.startswith(f"{key}.") or key.startswith(path) for path in hidden)
    ]


def key_in(override: str) -> str:
    return ".".join(part.strip() for part in override.partition("=")[0].split("."))


def given_settings(job: Job) -> list[Path]:
    """The settings that differ from their defaults."""
    return list(dict(_leaves(job.model_dump(mode="json", exclude_defaults=True))))


def changed_settings(before: Job, after: Job) -> dict[str, Json]:
    """Returns both values of each setting that differs, by its dotted key. Secrets all look alike."""
    return dict(_differences(redact(before)[0], redact(after)[0], ()))


def _differences(before: Any, after: Any, path: Path) -> Iterator[tuple[str, Json]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _differences(before.get(name), after.get(name), (*path, name))
    elif before != after:
        yield ".".join(path), {"before": before, "after": after}


def texts_in(value: Any) -> Iterator[str]:
    """Yields every string among a stored job's values, which include the paths that it names."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)


def thaw(stored: Json, origin: Location, hidden: Secrets | None = None) -> tuple[Job, list[Path]]:
    """The stored job, and the settings that this release had to drop from it to read it."""
    settings = copy.deepcopy(stored)
    for path, value in hidden.values if hidden else ():
        _section_of(settings, path)[path[-1]] = value
    before = dict(_leaves(settings))
    while True:
        try:
            job = Job.model_validate(settings, context={"drop_unknown": True})
        except ValidationError as error:
            problem = error.errors()[0]
            if not _drop(settings, problem["loc"]):
                raise UserError(
                    f"{origin} holds a job that this release cannot read ({problem['msg']}). Use the release "
                    "that wrote it, or run the job again from its file."
                ) from None
        else:
            kept = dict(_leaves(settings)).keys() & dict(_leaves(job.model_dump(mode="json"))).keys()
            return job, [path for path in before if path not in kept]


def _sensitive(value: object, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if name in (*_SECRET_SETTINGS, *_ADDRESS_SETTINGS):
                yield (*path, name)
            else:
                yield from _sensitive(getattr(value, name), (*path, field.alias or name))
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _sensitive(each, (*path, name))


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return dict.fromkeys(value, REDACTED)
    if isinstance(value, list):
        return [REDACTED] * len(value)
    return public_url(value) if isinstance(value, str) else value


def _section_of(settings: Json, path: Path) -> Json:
    for name in path[:-1]:
        settings = settings[name]
    return settings


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict) and value:
        for name, each in value.items():
            yield from _leaves(each, (*path, name))
    else:
        yield path, value


def _drop(settings: Json, place: tuple[int | str, ...]) -> bool:
    """Removes the setting that an error points at, so that its default applies."""
    section, name, inside = None, "", settings
    for step in place or [each for each in ("cluster", "train") if each in settings][:1]:
        if not isinstance(inside, dict) or step not in inside:
            break
        section, name, inside = inside, str(step), inside[str(step)]
    if section is not None:
        del section[name]
    return section is not None
