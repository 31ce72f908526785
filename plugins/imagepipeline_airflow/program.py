"""Runs `once` or `up` with the exit codes of the `imagepipeline` command."""

import signal
from collections.abc import Callable

import typer

from imagepipeline.cli import run_app
from imagepipeline.startup import tune_process


def run_program(function: Callable[..., None], name: str) -> None:
    tune_process()
    # What these programs start has a session of its own, so a closed terminal must be passed on too.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(function)
    run_app(app, name)
