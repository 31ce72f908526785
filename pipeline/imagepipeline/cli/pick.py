"""The `pick` command."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from imagepipeline.artifacts.jobs import key_in, secret_keys
from imagepipeline.cli.options import (
    JsonOption,
    SetOption,
    StoreOption,
    print_json,
    print_shortfall,
    print_titled,
    printable,
)
from imagepipeline.spec import load_job
from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.storage import Location, Store


def pick(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model, promoted or not, or a new name.")],
    pool: Annotated[
        str,
        typer.Argument(metavar="POOL", help="A folder, archive, manifest or job file. Labels are ignored."),
    ],
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many pictures to pick.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv file, or .json for Label Studio.")],
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="Find likely examples of these names, without a model."),
    ] = None,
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
    """Choose the pictures of a pool whose labels would teach a model most, or start one from names."""
    from imagepipeline.picking.pick import Order, pick_pictures
    from imagepipeline.picking.shortfall import command_line

    names, job, opened = _names_in(classes), load_job(pool, overrides or ()), Store.at(store)
    if not names and any(key_in(each).startswith("descriptions") for each in overrides or ()):
        raise UserError("Descriptions say what the names in --classes mean. Give --classes too.")
    secret = secret_keys(job, overrides or ())
    of_source = [
        each for each in overrides or () if key_in(each).startswith("source") and key_in(each) not in secret
    ]
    arguments = Location.parse(pool).uri, *(f"--set={each}" for each in of_source)
    order = Order(name, count, Location.parse(out), version, candidate, for_test, names, arguments)
    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        result = pick_pictures(order, job, opened)
    if as_json:
        print_json(result)
        return
    model = f"version {result['version']}" if result["version"] else "the newest candidate"
    fewer = ". The pool has no more that are new" if result["picked"] < count else ""
    suggested = {each: number for each, number in result.get("suggested", {}).items() if number}
    how = "by name" if suggested else "at random" if for_test or "suggested" in result else f"with {model}"
    print(f"{'Picked':<15}{counted(result['picked'], 'picture')} {how}{fewer}")
    if suggested:
        print_titled(
            "Suggested", ", ".join(f"{number} {printable(each)}" for each, number in suggested.items())
        )
    if unmatched := result.get("unmatched"):
        example = shlex.quote(f"descriptions={json.dumps({unmatched[0]: 'WORDS'}, ensure_ascii=False)}")
        print_titled(
            "No match",
            f"No picture fits {printable(', '.join(unmatched))} well, and better than the other names. Say "
            f"what a name means, as in --set {example}. The review still offers every class.",
        )
    print(f"{'Pool':<15}{result['pool']} pictures, of which {result['known']} are known")
    print(f"{'Work':<15}{', '.join(f'{number} {kind}' for kind, number in result['work'].items())}")
    print(f"{'File':<15}{result['out']}")
    if config := result.get("label_config"):
        print(f"{'Interface':<15}{config}")
        print(f"{'Next':<15}Label these tasks in Label Studio, add its export to source.corrections, and run")
    else:
        print(f"{'Next':<15}{command_line(opened, 'review', name, out)}")
    if not for_test:
        print_shortfall(result, "Then")


def _names_in(classes: str | None) -> tuple[str, ...]:
    from imagepipeline_data.sources.words import label_from

    if classes is None:
        return ()
    names = tuple(filter(None, map(label_from, classes.split(","))))
    if len(names) < 2 or len({each.casefold() for each in names}) < len(names):
        raise UserError(f'--classes "{classes}" needs two or more names, each once, as in heron,stork.')
    return names
