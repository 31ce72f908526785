"""A job is laid down in layers: site defaults, the job itself, and each override.

Before they are merged, each layer is spelt out against the settings' types: shorthands become mappings,
so that a dotted key reaches into them, and paths become absolute, since each layer has its own folder.
"""

from __future__ import annotations

import posixpath
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from imagepipeline.spec.model import ModelSettings, WarmStartSettings
from imagepipeline.spec.notation import Bare
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.settings import PathSetting, Settings
from imagepipeline_data.sources.settings import KINDS, SPLIT_KEYS, FilesSettings, SourceSettings
from imagepipeline_data.storage import Location

_WITH_BACKBONE = ("backbone", "weights", "pretrained", "dropout")
_DISPLACES: dict[type, Mapping[str, tuple[str, ...]]] = {
    SourceSettings: dict.fromkeys(KINDS, KINDS),
    FilesSettings: {"path": SPLIT_KEYS, "train": ("path",)},
    ModelSettings: {
        "backbone": ("json", "factory"),
        "json": (*_WITH_BACKBONE, "factory"),
        "factory": (*_WITH_BACKBONE, "json"),
    },
    WarmStartSettings: {"path": ("model", "version"), "model": ("path", "names")},
}
"""Keys that are alternatives: one in a higher layer removes the others from those below."""
_RESET = object()


class Dotted(dict[str, Any]):
    """One step of a dotted key."""


class _Section(dict[str, Any]):
    displaces: tuple[str, ...] = ()
    is_whole = False
    """Whether it takes the place of the section below, instead of adding to it."""


@dataclass
class Layer:
    base: Location
    """Where relative paths start."""
    is_override: bool = False
    problems: list[str] = field(default_factory=list)

    def spelt_out(self, value: Any, annotation: Any, at: tuple[str, ...] = ()) -> Any:
        kinds = list(_kinds(annotation))
        if section := next((kind for kind in kinds if _is_section(kind)), None):
            return self._section(value, section, at)
        if isinstance(value, Bare):
            wants_text = all(kind in (str, PathSetting, types.NoneType) for kind in _leaves(kinds))
            is_text = wants_text or (str in kinds and type(value.value) not in kinds)
            value = str(value) if is_text else value.value
        if isinstance(value, Mapping):
            return self._mapping(value, _items_of(kinds, dict), at)
        if value is not None and not isinstance(value, list | tuple) and _is_list(kinds):
            value = [value]
        if isinstance(value, list | tuple):
            return [self.spelt_out(item, _items_of(kinds, tuple), at) for item in value]
        return self._anchored(fspath(value), at) if PathSetting in kinds and _is_path(value) else value

    def _section(self, given: Any, settings: type[Settings], at: tuple[str, ...]) -> Any:
        value = _expanded(fspath(given) if isinstance(given, PathLike) else given, settings)
        if not isinstance(value, Mapping):
            return value.value if isinstance(value, Bare) else value
        fields, section = fields_of(settings), _Section()
        for key, item in value.items():
            if key not in fields:
                self.problems.append(_unknown_key(str(key), settings, at))
            elif item is None and types.NoneType not in _kinds(fields[key].annotation):
                section.update({key: _RESET} if self.is_override else {})
            else:
                item = _by_name(item, settings, key) if get_origin(fields[key].annotation) is dict else item
                section[key] = self.spelt_out(item, fields[key].rebuild_annotation(), (*at, key))
        rivals = next((keys for kind, keys in _DISPLACES.items() if issubclass(settings, kind)), {})
        displaced = {other for key in section if value[key] is not None for other in rivals.get(key, ())}
        section.displaces = tuple(displaced - section.keys())
        # `augment: false` says all there is to say, whereas `manifest: new.csv` keeps its root and columns.
        is_shorthand = not isinstance(given, Mapping) and getattr(given, "value", given) is not True
        section.is_whole = is_shorthand and not issubclass(settings, FilesSettings | SourceSettings)
        return section

    def _mapping(self, value: Mapping[Any, Any], items: Any, at: tuple[str, ...]) -> _Section:
        section = _Section()
        section.is_whole = self.is_override and not isinstance(value, Dotted)
        for key, item in value.items():
            is_removed = item is None and isinstance(value, Dotted)
            section[str(key)] = _RESET if is_removed else self.spelt_out(item, items, (*at, str(key)))
        return section

    def _anchored(self, path: str, at: tuple[str, ...]) -> str:
        if any(character < " " for character in path):
            raise UserError(
                f"{'.'.join(at)}: {path!r} has a control character. In double quotes YAML reads a backslash "
                "as an escape: write the path with forward slashes."
            )
        if "\\" in path and not self._located(path, at).exists():
            path = path.replace("\\", "/")
        return self._located(path, at).uri

    def _located(self, path: str, at: tuple[str, ...]) -> Location:
        if "://" not in path and not path.startswith(("/", "~")):
            return Location(self.base.origin, posixpath.normpath(posixpath.join(self.base.path, path)))
        try:
            return Location.parse(path)
        except UserError as error:
            raise UserError(f"{'.'.join(at)}: {error}") from None


def merged(below: Any, above: Any) -> Any:
    """Merges two layers of settings into plain values. Where they differ, `above` wins."""
    if isinstance(above, list):
        return [merged(None, item) for item in above]
    if not isinstance(above, dict):
        return above
    kept = below if isinstance(below, dict) and not getattr(above, "is_whole", False) else {}
    result = {key: value for key, value in kept.items() if key not in getattr(above, "displaces", ())}
    for key, value in above.items():
        if value is _RESET:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def fields_of(settings: type[Settings]) -> dict[str, FieldInfo]:
    return {info.alias or name: info for name, info in settings.model_fields.items()}


def dotted_keys(settings: type[Settings], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Yields the key of every setting and section, and whether the user chooses the keys below it."""
    for name, info in fields_of(settings).items():
        kinds = list(_kinds(info.annotation))
        yield prefix + name, any(get_origin(kind) is dict for kind in kinds)
        for section in filter(_is_section, kinds):
            yield from dotted_keys(section, f"{prefix}{name}.")


def _expanded(value: Any, settings: type[Settings]) -> Any:
    with suppress(ValueError):  # Validation says so later, unless another layer fixes it.
        if isinstance(value, Bare) and isinstance(typed := settings.expand(value.value), Mapping):
            # A number or a switch, if the shorthand takes one that it would not take as text.
            as_text = settings.expand(value)
            return as_text if isinstance(as_text, Mapping) and not isinstance(value.value, Mapping) else typed
        return settings.expand(dict(value) if isinstance(value, Mapping) else value)
    return value


def _by_name(value: Any, settings: type[Settings], key: str) -> Any:
    """A mapping that may be written as a list, as Commons classes may, becomes one through its validator."""
    for validator in settings.__pydantic_decorators__.field_validators.values():
        if key in validator.info.fields and validator.info.mode == "before":
            with suppress(ValueError):
                value = validator.func(value)
    return value


def _unknown_key(key: str, settings: type[Settings], at: tuple[str, ...]) -> str:
    """Offers a key of the same name from a section further in, or else the nearest one here."""
    inner = (
        (*at, name, key)
        for name, info in fields_of(settings).items()
        for kind in _kinds(info.annotation)
        if _is_section(kind) and key in fields_of(kind)
    )
    hint = did_you_mean(key, fields_of(settings))
    if place := next(inner, None):
        hint = f'Did you mean "{".".join(place)}"?'
    elif key.partition(".")[0] in fields_of(settings):
        hint = "Dots are for --set. In a file, put each key inside its section."
    return f'{".".join(at) or "job"}: unknown key "{key}". {hint}'


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types that an annotation allows, without their constraints."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        is_path = any(extra is get_args(PathSetting)[-1] for extra in arguments[1:])
        yield from [PathSetting] if is_path else _kinds(arguments[0])
    elif origin in (Union, types.UnionType):
        yield from (kind for argument in arguments for kind in _kinds(argument))
    elif origin is Literal:
        yield from map(type, arguments)
    else:
        yield annotation


def _leaves(kinds: list[Any]) -> list[Any]:
    return list(_kinds(_items_of(kinds, tuple))) if _is_list(kinds) else kinds


def _items_of(kinds: list[Any], container: type) -> Any:
    position = -1 if container is dict else 0
    return next((get_args(kind)[position] for kind in kinds if get_origin(kind) is container), Any)


def _is_list(kinds: list[Any]) -> bool:
    return len(kinds) == 1 and get_origin(kinds[0]) is tuple and get_args(kinds[0])[-1] is ...


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike) and bool(value)
