"""The `pick` command."""

import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from imagepipeline.cli.options import JsonOption, SetOption, StoreOption, print_json
from imagepipeline.spec import load_job
from imagepipeline_data.errors import counted
from imagepipeline_data.storage import Location, Store


def pick(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model, promoted or not.")],
    pool: Annotated[
        str,
        typer.Argument(metavar="POOL", help="A folder, archive, manifest or job file. Labels are ignored."),
    ],
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many pictures to pick.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv file, or .json for Label Studio.")],
    overrides: SetOption = None,
    store: StoreOption = None,
    version: Annotated[
        int | None, typer.Option("--version", help="Default: the current one, or else the newest candidate.")
    ] = None,
    candidate: Annotated[
        bool, typer.Option("--candidate", help="Ask the newest trained model, even if it was rejected.")
    ] = False,
    for_test: Annotated[
        bool, typer.Option("--for-test", help="Take a random sample for the test split instead.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Choose the pictures of a pool whose labels would teach a model most."""
    from imagepipeline.picking.pick import Order, pick_pictures

    order = Order(name, count, Location.parse(out), version, candidate, for_test)
    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        result = pick_pictures(order, load_job(pool, overrides or ()), Store.at(store))
    if as_json:
        print_json(result)
        return
    model = f"version {result['version']}" if result["version"] else "the newest candidate"
    fewer = ". The pool has no more that are new" if result["picked"] < count else ""
    how = "at random" if for_test else f"with {model}"
    print(f"{'Picked':<15}{counted(result['picked'], 'picture')} {how}{fewer}")
    print(f"{'Pool':<15}{result['pool']} pictures, of which {result['known']} are known")
    print(f"{'Work':<15}{', '.join(f'{number} {kind}' for kind, number in result['work'].items())}")
    print(f"{'File':<15}{result['out']}")
    if config := result.get("label_config"):
        print(f"{'Interface':<15}{config}")
        print(f"{'Next':<15}Label these tasks in Label Studio, add its export to source.corrections, and run")
    else:
        review = ["imagepipeline", "review", name, out, *(["--store", store] if store else [])]
        print(f"{'Next':<15}{shlex.join(review)}")
