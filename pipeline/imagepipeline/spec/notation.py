"""YAML as people write it. What a bare `007` or `true` means is left to the setting that gets it."""

import json
import re
from contextlib import suppress
from typing import Any, Self

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from imagepipeline_data.errors import UserError
from imagepipeline_data.limits import MAX_JOB_VALUES

_DEEPEST = 32
_PASTED_SPACES = re.compile(r"^[ \xa0]+|(?<=[:,-])\xa0", re.MULTILINE)
_HINTS = {
    "'\\t'": "Indent with spaces, not tabs.",
    "escape": "Write a path with forward slashes, or in single quotes.",
    "'@'": "Put quotes around a value that starts with @.",
    "'`'": "Remove the lines of backticks.",
    "another document": "A file holds one job: remove the line of dashes.",
    "alias": "Put quotes around a value that starts with *.",
}


class Bare(str):
    """Text without quotes, with the `value` that YAML would make of it."""

    value: Any

    def __new__(cls, text: str, value: Any = None) -> Self:
        bare = super().__new__(cls, text)
        bare.value = value
        return bare


class _Constructor(SafeConstructor):
    def construct_bare(self, node: Any) -> Any:
        with suppress(ValueError, LookupError):
            if not node.tag.endswith("timestamp"):
                return Bare(node.value, SafeConstructor.yaml_constructors[node.tag](self, node))
        return node.value


for _kind in ("bool", "int", "float", "timestamp"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_kind}", _Constructor.construct_bare)


def parse_yaml(text: str, origin: str) -> Any:
    try:
        if text.startswith(("{", "[", '"')):
            with suppress(json.JSONDecodeError):  # YAML lacks JSON's escapes for emoji.
                return json.loads(text)
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor, yaml.max_depth = _Constructor, _DEEPEST
        root = yaml.compose(_PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), text))
        if root is None:
            return None
        _check_size(root, origin)
        return yaml.constructor.construct_document(root)
    except (RecursionError, MaxDepthExceededError):
        raise UserError(f"{origin} is nested too deeply to be a job.") from None
    except (YAMLError, TypeError, ValueError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        hint = next((f" {hint}" for sign, hint in _HINTS.items() if sign in problem), "")
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        raise UserError(f"{place}: this is not valid YAML: {' '.join(problem.split())}.{hint}") from None


def parse_argument(text: str, origin: str) -> Any:
    """The value of a `--set`. The shell has taken one level of quotes, so `@weekly` or `a #1` is text."""
    text = text.strip()
    try:
        value = parse_yaml(text, origin)
    except UserError:
        if text.startswith(("{", "[", '"', "'")):
            raise
        return text
    if text.startswith(("{", "[", '"', "'")) or text in ("", "~", "null", "Null", "NULL"):
        return value
    return text if value is None else Bare(text, value.value if isinstance(value, Bare) else value)


def _check_size(root: Node, origin: str) -> None:
    """A few lines of aliases can stand for billions of values, or for themselves."""
    pending, count = [root], 1
    while pending:
        node = pending.pop()
        if isinstance(node, MappingNode | SequenceNode):
            count += len(node.value)
            pending += [item for _, item in node.value] if isinstance(node, MappingNode) else node.value
        if count > MAX_JOB_VALUES:
            raise UserError(
                f"{origin} has more than the limit of {MAX_JOB_VALUES:,} values, counting aliases."
            )
