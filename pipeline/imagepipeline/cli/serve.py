"""The `serve` command."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from imagepipeline.cli.options import JsonOption, ModelArgument, StoreOption
from imagepipeline.inference.releases import Release
from imagepipeline.names import checked_name
from imagepipeline.serve.limits import Limits
from imagepipeline_data.errors import UserError

TOKEN_VARIABLE = "IMAGEPIPELINE_SERVE_TOKEN"


def serve(
    model: ModelArgument,
    name: Annotated[str | None, typer.Option(help="In the routes. Default: the model's own.")] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other hosts in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    version: Annotated[int | None, typer.Option(help="Default: follow the current version.")] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help=f"Require the token in it. Default: {TOKEN_VARIABLE}."
        ),
    ] = None,
    max_megabytes: Annotated[int, typer.Option(min=1, help="In one request.")] = Limits.megabytes,
    max_pictures: Annotated[int, typer.Option(min=1, help="In one request.")] = Limits.pictures,
    max_requests: Annotated[int, typer.Option(min=1, help="Waiting or under way.")] = Limits.requests,
    max_megapixels: Annotated[
        int, typer.Option(min=1, help="In one picture. A JPEG may have four times as many.")
    ] = Limits.megapixels,
    max_seconds: Annotated[
        float, typer.Option(min=1, help="To answer a request. One picture may take a sixth of it to decode.")
    ] = Limits.seconds,
    poll_seconds: Annotated[float, typer.Option(min=0.1, help="Between looks for a new version.")] = 10,
    threads: Annotated[int | None, typer.Option(min=1, help="Default: one for each core.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer predictions over HTTP, in KServe's V1 protocol."""
    from imagepipeline.serve.following import Follower
    from imagepipeline.serve.listening import listen

    def announce(url: str) -> None:
        facts = {"name": follower.name, "version": follower.model.version, "url": url}
        print(json.dumps(facts) if as_json else f"Listening at {url}", flush=True)

    token = _token(token_file)
    follower = Follower(lambda: Release.find(model, version, store), threads, name and _checked(name))
    limits = Limits(max_megabytes, max_pictures, max_requests, max_megapixels, max_seconds)
    listen(follower, (host, port), limits, token, poll_seconds, announce)


def _checked(text: str) -> str:
    try:
        return checked_name(text)
    except ValueError as error:
        raise UserError(f"--name: {error}") from None


def _token(file: Path | None) -> str | None:
    token = file.read_text("utf-8-sig", "replace") if file else os.environ.get(TOKEN_VARIABLE)
    if token is None:
        return None
    if not ((token := token.strip()) and token.isascii() and token.isprintable()):
        raise UserError(f"{file or TOKEN_VARIABLE} must hold a token: one line of printable ASCII.")
    return token
