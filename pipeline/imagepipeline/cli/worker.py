"""The `worker` command."""

import os
from typing import Annotated

import typer

from imagepipeline_data.storage import Location


def worker(
    task: Annotated[str, typer.Argument(metavar="TASK", help="As printed by a run with `launcher: manual`.")],
    host: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="This process's line in the host map.")
    ] = None,
) -> None:
    """Be one of the processes that a manually launched task waits for."""
    from imagepipeline.launch.discovery import HOST_VARIABLE
    from imagepipeline.launch.manual import serve

    if host:
        os.environ[HOST_VARIABLE] = host
    serve(Location.parse(task))
