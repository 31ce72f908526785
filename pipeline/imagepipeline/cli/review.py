"""The `review` command."""

import json
import os
import sys
from collections import Counter
from typing import Annotated

import typer

from imagepipeline.cli.options import JsonOption, StoreOption, print_shortfall, print_titled
from imagepipeline_data.errors import counted
from imagepipeline_data.storage import Location, Store

_NOUNS = {
    "round": "picked picture",
    "held back": "held-back picture",
    "suspect": "suspect",
    "test": "test picture",
}


def review(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model, promoted or not.")],
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A round that `pick` wrote.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="P", min=0, max=65535, help="Default: 8765, or else a free one.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep, correct or drop labels in the browser. The next run uses what you decide."""
    from imagepipeline.picking.shortfall import command_line, shortfall_of
    from imagepipeline.review.desk import Desk
    from imagepipeline.review.listening import listen

    desk = Desk(Store.at(store), name, Location.parse(file) if file else None)
    counts = Counter[str](each.reason for each in desk.waiting())

    def announce(url: str) -> None:
        if as_json:
            print(
                json.dumps(
                    {"name": desk.name, "url": url, "waiting": {each: counts[each] for each in _NOUNS}}
                )
            )
        else:
            print_titled(
                "Waiting", ", ".join(counted(counts[each], _NOUNS[each]) for each in counts) or "nothing"
            )
            print_titled("Open", url)
            print_titled("Next", "Each decision is saved at once. Stop with Ctrl-C, and run the job")
        sys.stdout.flush()
        has_desktop = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
        if has_desktop and sys.stdout.isatty() and not as_json:
            typer.launch(url)

    listen(desk, port, announce)
    if not as_json and (shortfall := shortfall_of(desk.store, desk.name)):
        print()  # The terminal has echoed ^C.
        print(f"{'Next':<15}{command_line(desk.store, 'run', desk.name)}")
        print_shortfall(shortfall, "Then")
