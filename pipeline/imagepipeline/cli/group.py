"""The options that belong to no one command."""

from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from imagepipeline.logs import start_logging
from imagepipeline_data.errors import UserError

_ANYWHERE = ("--verbose", "--quiet")


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Lets people put the options for the log after a command too."""
        end = args.index("--") if "--" in args else len(args)
        return super().parse_args(
            ctx, sorted(args[:end], key=lambda each: each not in _ANYWHERE) + args[end:]
        )


def _print_version(wanted: bool) -> None:
    if wanted:
        print("imagepipeline", metadata.version("imagepipeline"))
        raise typer.Exit


def common_options(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log more detail. Goes with any command.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only warnings. Goes with any command.")] = False,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    if verbose and quiet:
        raise UserError("--verbose and --quiet contradict each other. Keep one of them.")
    if verbose or quiet:
        start_logging("verbose" if verbose else "quiet")
