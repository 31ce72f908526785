"""Writes settings.md: every setting of a job, from the schema. `make docs` runs it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagepipeline.spec import Job
from imagepipeline_data.settings import HOOK_PATTERN

Schema = dict[str, Any]

PAGE = Path(__file__).with_name("settings.md")

_OPENING = """\
# Settings

<!-- `make docs` writes this page from the docstrings of the settings. Edit those. -->

Every key of a [job](jobs.md). `--set` takes them as they are written here. `NAME` stands for a name
of your own, `N` for each item of a list, and a hook is a function of yours, written `module:function`.
"""
_PAGES = {
    "source": "[Sources](sources.md)",
    "source.commons": "[Commons](commons.md)",
    "image": "[Pictures](pictures.md)",
    "preprocess": "[Datasets](datasets.md)",
    "model": "[Models](models.md)",
    "train": "[Training](training.md)",
    "cluster": "[Distributed training](distributed.md), [Launchers](launchers.md) and [Hadoop](hadoop.md)",
    "promote": "[Promotion](promotion.md)",
}
_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "`true`, `false`"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def page() -> str:
    return "\n".join([_OPENING, *_tables(Job.model_json_schema())])


def _tables(job: Schema) -> Iterator[str]:
    """Yields a table for each section. One that several keys take is listed under the first of them."""
    listed: dict[str, str] = {}

    def table(section: Schema, path: str) -> Iterator[str]:
        if path:
            yield f"{'###' if '.' in path else '##'} {path}\n"
        if path in _PAGES:
            yield f"See {_PAGES[path]}.\n"
        yield "| Key | Takes | Default | Meaning |\n|---|---|---|---|"
        below = []
        for name, setting in section["properties"].items():
            key = f"{path}.{name}".lstrip(".")
            if "description" not in setting:  # Pydantic also leaves out one that repeats its section's.
                raise ValueError(f"{key} needs a docstring of its own, under it in {section['title']}.")
            takes = _takes(setting)
            if found := _section_in(setting, key):
                reference, inner = found
                if reference not in listed:
                    listed[reference] = inner
                    below.append((job["$defs"][reference], inner))
                takes += "" if listed[reference] == inner else "the keys of "
                takes += f"[{listed[reference]}](#{listed[reference].replace('.', '').lower()})"
            # A job gets its name from its file, before the schema sees it.
            is_required = name in section.get("required", ()) and key != "name"
            default = "required" if is_required else _value(setting.get("default"))
            yield f"| `{key}` | {takes} | {default} | {' '.join(setting['description'].split())} |"
        yield ""
        for each in below:
            yield from table(*each)

    return table(job, "")


def _section_in(setting: Schema, key: str) -> tuple[str, str] | None:
    """Returns the name in the schema of the section that a setting holds, and the start of its keys."""
    if "$ref" in setting:
        return setting["$ref"].rpartition("/")[2], key
    if "anyOf" in setting:
        return _section_in(setting["anyOf"][0], key)
    if "items" in setting:
        return _section_in(setting["items"], f"{key}.N")
    return _section_in(values, f"{key}.NAME") if (values := _values_of(setting)) else None


def _values_of(mapping: Schema) -> Schema | None:
    candidates = [mapping.get("additionalProperties"), *mapping.get("patternProperties", {}).values()]
    return next((each for each in candidates if isinstance(each, dict)), None)


def _takes(setting: Schema) -> str:
    """Says in words which values fit. A section adds no words, since the caller links to it."""
    if "$ref" in setting:
        return ""
    if "anyOf" in setting:
        return " or ".join(_takes(each) for each in setting["anyOf"] if each.get("type") != "null")
    if "enum" in setting or "const" in setting:
        return ", ".join(map(_value, setting.get("enum") or [setting["const"]]))
    if "prefixItems" in setting:
        return f"two {setting['prefixItems'][0]['type']}s"
    if "items" in setting:
        return f"list of {_takes(setting['items'])}"
    if setting["type"] == "object":
        return f"mapping to {_takes(values)}" if (values := _values_of(setting)) else "mapping"
    if setting.get("pattern") == HOOK_PATTERN:
        return "hook"
    bounds = [f"{sign} {setting[name]:,}" for name, sign in _BOUNDS.items() if name in setting]
    return f"{_TYPES[setting['type']]} {', '.join(bounds)}".strip()


def _value(value: Any) -> str:
    if value in (None, [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
