"""Arguments and output that several commands share."""

import json
import sys
from typing import Annotated, Any

import typer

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


def print_json(value: Any) -> None:
    json.dump(value, sys.stdout, indent=2, allow_nan=False)
    print()
