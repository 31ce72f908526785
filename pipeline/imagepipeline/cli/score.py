"""The `score` command."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from imagepipeline.artifacts.registry import Registry
from imagepipeline.cli.options import (
    JobArgument,
    JsonOption,
    NameArgument,
    SetOption,
    StoreOption,
    VersionOption,
    print_json,
)
from imagepipeline.spec import load_job
from imagepipeline_data.storage import Location, Store


def score(
    name: NameArgument,
    job: JobArgument,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="A .parquet or .csv file, local, on HDFS or on S3.")
    ],
    overrides: SetOption = None,
    store: StoreOption = None,
    version: VersionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score every picture of a source with a promoted model. The source needs no labels."""
    from imagepipeline.inference.score import score_source

    home = Store.at(store)
    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        chosen = Registry(home, name).version(version)
        result = score_source(chosen, load_job(job, overrides or ()), home, Location.parse(out))
    if as_json:
        print_json(result)
        return
    print(f"{'Scored':<15}{result['scored']} pictures with version {result['version']}")
    print(f"{'Rejected':<15}{result['rejected']}")
    print(f"{'Work':<15}{', '.join(f'{count} {kind}' for kind, count in result['work'].items())}")
    print(f"{'File':<15}{result['out']}")
