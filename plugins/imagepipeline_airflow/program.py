"""Runs `once` or `up` with the exit codes of the `imagepipeline` command."""

import signal
import sys
from collections.abc import Callable

import typer

from imagepipeline_data.errors import RetriableError, UserError


def run_program(function: Callable[..., None], name: str) -> None:
    # What these programs start has a session of its own, so a closed terminal must be passed on too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(function)
    try:
        app(prog_name=name)
    except (UserError, RetriableError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
