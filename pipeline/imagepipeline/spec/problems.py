"""Puts pydantic's findings into one line for each mistake, with the setting and its value."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_LONGEST_VALUE = 80
_EXPECTATIONS = {
    "model_type": "should be a section, with `key: value` lines",
    "dict_type": "should be a section, with `key: value` lines",
    "tuple_type": "should be a list",
    "string_type": "should be text",
    "string_too_short": "should not be empty",
    **dict.fromkeys(["int_type", "int_parsing", "int_from_float"], "should be a whole number"),
    **dict.fromkeys(["float_type", "float_parsing"], "should be a number"),
    **dict.fromkeys(["bool_type", "bool_parsing"], "should be true or false"),
}


def describe(error: ValidationError, document: Any) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Each setting that is wrong in `document`, and what to say about it."""
    findings: dict[tuple[Any, ...], list[ErrorDetails]] = {}
    for finding in error.errors():
        findings.setdefault(_setting(finding, document), []).append(finding)
    for setting, group in findings.items():
        # Where a setting takes a number or a list, a list with a bad item is also "not a number".
        if not any(other[: len(setting)] == setting != other for other in findings):
            yield setting, f"{'.'.join(map(str, setting)) or 'job'}: {_message(group)}"


def _setting(finding: ErrorDetails, document: Any) -> tuple[Any, ...]:
    """The finding's place, without the names that pydantic gives to the members of a union."""
    setting = []
    for part in finding["loc"]:
        if isinstance(document, dict) and (part in document or finding["type"] == "missing"):
            document = document.get(part)
        elif isinstance(document, list) and isinstance(part, int) and part < len(document):
            document = document[part]
        else:
            continue
        setting.append(part)
    return tuple(setting)


def _message(findings: list[ErrorDetails]) -> str:
    first = findings[0]
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing" and isinstance(first["input"], dict):
        return "this setting is required. Add it."
    # A value of the right type that is out of range says more than the other types that it is not.
    telling = [finding for finding in findings if not finding["type"].endswith("_type")] or findings
    expected = dict.fromkeys(_expectation(finding).removeprefix("should ") for finding in telling)
    return f"{_shown(first['input'])} should {', or '.join(expected)}."


def _expectation(finding: ErrorDetails) -> str:
    if finding["type"] in ("missing", "too_long", "too_short"):
        return "should have another number of items"
    if finding["type"] == "string_pattern_mismatch" and ":[A-Za-z_]" in finding["ctx"]["pattern"]:
        return "should be `module:function`"
    message = finding["msg"].partition("should ")[2] or f"be corrected: {finding['msg']}"
    return _EXPECTATIONS.get(finding["type"], message)


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
