"""The `score` command."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from imagepipeline.cli.options import (
    JobArgument,
    JsonOption,
    ModelArgument,
    SetOption,
    StoreOption,
    VersionOption,
    print_json,
    printable,
)
from imagepipeline.spec import load_job
from imagepipeline_data.errors import counted, some_of
from imagepipeline_data.storage import Location, Store


def score(
    name: ModelArgument,
    job: JobArgument,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="A .parquet or .csv file, local, on HDFS or on S3.")
    ],
    with_features: Annotated[
        bool, typer.Option("--with-features", help="Add the backbone's features as a column. Needs Parquet.")
    ] = False,
    overrides: SetOption = None,
    store: StoreOption = None,
    version: VersionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score every picture of a source with a promoted or exported model. The source needs no labels."""
    from imagepipeline.inference.releases import Release
    from imagepipeline.inference.score import score_source
    from imagepipeline.inference.survey import Pool

    home = Store.at(store)
    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        chosen = Release.find(name, version, store)
        source, pool = load_job(job, overrides or ()), Pool(Location.parse(job).uri, overrides or ())
        result = score_source(chosen, source, home, Location.parse(out), pool, with_features=with_features)
    if as_json:
        print_json(result)
        return
    print(f"{'Scored':<15}{counted(result['scored'], 'picture')} with version {result['version']}")
    print(f"{'Rejected':<15}{result['rejected']}")
    print(f"{'Classes':<15}{_classes(result['classes'])}")
    if result["novel"] is not None:
        calm = "no drift" if result["conclusive"] else "too few pictures to tell drift from luck"
        drift = "DRIFT: the model does not know pictures like these" if result["drift"] else calm
        print(f"{'Novel':<15}{result['novel']:.1%} (validation 5%), {drift}")
    print(f"{'Work':<15}{', '.join(f'{count} {kind}' for kind, count in result['work'].items())}")
    if partitions := result["partitions"]:
        print(f"{'Partitions':<15}{partitions['total']}, of which {partitions['reused']} were scored already")
    print(f"{'File':<15}{result['out']}")
    print(f"{'Page':<15}{result['page']}")


def _classes(rows: list[dict[str, Any]]) -> str:
    def told(row: dict[str, Any]) -> str:
        beside = "" if row["validation"] is None else f" (validation {row['validation']:.0%})"
        return f"{printable(row['label'])} {row['share']:.0%}{beside}"

    return some_of([told(row) for row in rows]) or "none"
