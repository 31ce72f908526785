"""Arguments and output that several commands share."""

import json
import sys
from typing import Annotated, Any

import typer

from imagepipeline.artifacts import layout
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store

JobArgument = Annotated[
    str, typer.Argument(metavar="JOB", help="A job file, a folder of class folders or a manifest.")
]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A model in the registry.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting: a dotted key, a YAML value."),
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="URI", help="Default: IMAGEPIPELINE_STORE, or ~/.imagepipeline."),
]
VersionOption = Annotated[int | None, typer.Option("--version", help="Default: the current version.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")]


def existing_store(uri: str | None) -> Store:
    """Opens a store for a command that moves or deletes things, and refuses a mistyped --store."""
    if not layout.is_store(store := Store.at(uri)):
        raise UserError(f"{store.root} is not a store, or nothing has run in it yet. Check --store.")
    return store


def print_json(value: Any) -> None:
    json.dump(value, sys.stdout, indent=2, allow_nan=False)
    print()
