"""Arguments and output that several commands share."""

import json
import shutil
import sys
import textwrap
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from imagepipeline.artifacts import layout
from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.storage import Store

_WIDEST = 120

JobArgument = Annotated[
    str, typer.Argument(metavar="JOB", help="A job file, or a folder, an archive or a manifest of pictures.")
]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A model in the registry.")]
ModelArgument = Annotated[
    str, typer.Argument(metavar="NAME|FOLDER", help="A model in the registry, or an exported folder.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting: a dotted key, a YAML value."),
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="URI", help="Default: IMAGEPIPELINE_STORE, or ~/.imagepipeline."),
]
VersionOption = Annotated[
    int | None, typer.Option("--version", metavar="N", help="Default: the current version.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")]


def existing_store(uri: str | None) -> Store:
    """Opens a store for a command that moves or deletes things, and refuses a mistyped --store."""
    if not layout.is_store(store := Store.at(uri)):
        raise UserError(f"{store.root} is not a store, or nothing has run in it yet. Check --store.")
    return store


def examples(*commands: str) -> str:
    """The end of a command's help. Click does not rewrap a paragraph that starts with a backspace."""
    return "\b\nExamples:\n" + "\n".join(f"  imagepipeline {each}" for each in commands)


def print_titled(title: str, text: str, indent: int = 15) -> None:
    """Wraps the text beside its title. A path stays whole."""
    width = max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST), indent + 20)
    lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
    print(title.ljust(indent) + (text if text.startswith("/") else f"\n{' ' * indent}".join(lines)))


def print_shortfall(result: Mapping[str, Any], title: str = "Next") -> None:
    """Says how many more labels the gate needs, if any. The command stays on one line, to be copied."""
    if needed := result.get("labels_needed"):
        labels = counted(needed, "more label")
        print_titled(
            title, f"The gate needs {labels}, of random pictures, to test on. This round has a few to spare:"
        )
        print(f"{'':<15}{result['next_round']}")


def print_json(value: Any) -> None:
    json.dump(value, sys.stdout, indent=2, allow_nan=False)
    print()


def printable(text: str) -> str:
    """Keeps a tab, a line end or a terminal's escape code in a name as text."""
    return text if text.isprintable() else json.dumps(text)
