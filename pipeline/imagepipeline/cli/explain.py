"""The `explain` command."""

from collections import defaultdict
from statistics import fmean
from typing import Annotated, Any

import typer

from imagepipeline.cli.options import JsonOption, ModelArgument, StoreOption, VersionOption, printable
from imagepipeline.cli.predict import print_array, print_lines, refuse_if_none_was_read
from imagepipeline_data.storage import Location, Store

_THIRDS = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)


def explain(
    name: ModelArgument,
    pictures: Annotated[list[str], typer.Argument(metavar="PICTURE...", help="Picture files, or folders.")],
    out: Annotated[
        str | None, typer.Option(metavar="PAGE", help="An .html file that shows the maps.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class to map. Default: the likeliest.")
    ] = None,
    store: StoreOption = None,
    version: VersionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show why a model gives its answers: a heat map, and the nearest training pictures."""
    from imagepipeline.inference.explain import explain_files
    from imagepipeline.inference.predict import list_files
    from imagepipeline.inference.releases import Release

    release, home, page = (
        Release.find(name, version, store),
        Store.at(store),
        Location.parse(out) if out else None,
    )
    results = explain_files(release, list_files(pictures, home), label, page, home)
    if as_json:
        print_array(results)
    else:
        print_lines(results, _reasons)
    refuse_if_none_was_read(results)
    if not as_json:
        print(f"The maps are on the page {page}" if page else "To see the maps, add --out PAGE.html")


def _reasons(result: dict[str, Any]) -> list[str]:
    cells, thirds = result["map"], defaultdict(list)
    for y, line in enumerate(cells):
        for x, heat in enumerate(line):
            thirds[_THIRDS[int(3 * (y + 0.5) / len(cells))][int(3 * (x + 0.5) / len(line))]].append(heat)
    heat, place = max((fmean(heats), place) for place, heats in thirds.items())
    return [
        f"{printable(result['map_of'])} gains most at the {place}" if heat else "no place stands out",
        *(f"near {printable(each['key'])} ({printable(each['label'])})" for each in result["neighbours"]),
    ]
