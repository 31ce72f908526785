"""The commands that start work: `run`, `stage` and `up`."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stdout
from datetime import datetime
from typing import Annotated, Any, Literal

import typer

from imagepipeline import api
from imagepipeline.artifacts.reviews import find_job
from imagepipeline.artifacts.runs import Run
from imagepipeline.cli.options import (
    JsonOption,
    SetOption,
    StoreOption,
    print_json,
    print_shortfall,
    print_titled,
)
from imagepipeline.spec import load
from imagepipeline.stages import STAGES, Stage, result_of, run_stage
from imagepipeline.startup import remove_own_tmpdir
from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.storage import Store


def run(
    job: Annotated[
        str,
        typer.Argument(
            metavar="JOB", help="A job file, class folders, a manifest, or a NAME from `pick --classes`."
        ),
    ],
    overrides: SetOption = None,
    store: StoreOption = None,
    until: Annotated[
        Stage | None, typer.Option(metavar="STAGE", help=f"Stop after one of: {', '.join(STAGES)}.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and promote a model, without a scheduler."""
    with redirect_stdout(sys.stderr):  # Libraries and hooks print, and standard output is for the result.
        result = api.run(job, overrides or (), store=store, until=until)
    show(result, as_json)


def stage(
    name: Annotated[
        Literal[Stage, "fold"], typer.Argument(metavar="STAGE", help=f"One of {', '.join(STAGES)} and fold.")
    ],
    subject: Annotated[
        str,
        typer.Argument(
            metavar="JOB|RUN", help="For ingest a job (`-` reads it from standard input); then the run."
        ),
    ],
    overrides: SetOption = None,
    store: StoreOption = None,
    as_of: Annotated[
        datetime | None,
        typer.Option(
            parser=datetime.fromisoformat, metavar="DATE", help="Ingest what the source held by then."
        ),
    ] = None,
    fold: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Which fold of cross-validation, from 0.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run one stage. This is what a scheduler's task calls."""
    if (name == "fold") != (fold is not None):
        raise UserError(
            "The stage `fold` and the option --fold go together, as in `stage fold RUN --fold 0`."
        )
    with redirect_stdout(sys.stderr):
        if name == "ingest":
            from imagepipeline.stages.ingest import ingest

            given = overrides or ()
            job = (
                load.read_job(sys.stdin.buffer.read(), given)
                if subject == "-"
                else find_job(subject, given, Store.at(store))
            )
            frozen, outcome = ingest(job, Store.at(store), as_of)
        elif overrides or as_of:
            raise UserError(f"Give --set and --as-of to ingest, which freezes them, not to {name}.")
        else:
            frozen = Run.open(subject)
            outcome = run_stage(frozen, name, fold)
    show(result_of(frozen, outcome), as_json)


def up(context: typer.Context) -> None:
    """Start Airflow with our DAGs and plugin, on loopback."""
    remove_own_tmpdir()
    os.execv(sys.executable, [sys.executable, "-m", "imagepipeline_airflow.up", *context.args])


def show(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    lines = [("Run", result["run"])]
    if dataset := result.get("dataset"):
        size = f"{counted(dataset['images'], 'picture')} in {len(dataset['classes'])} classes"
        held = f", {result['held_back']:,} held back" if result.get("held_back") else ""
        lines += [("Dataset", f"{size}, {dataset['rejected']} rejected{held}"), ("", dataset["uri"])]
    lines.append(("Work", ", ".join(f"{count} {kind}" for kind, count in result["work"].items())))
    stages = ", ".join(f"{name} {each:.0f}" for name, each in result["seconds"].items() if name != "total")
    lines.append(("Time", f"{result['seconds']['total']:.0f} s: {stages}"))
    if training := result.get("training"):
        kinds = Counter(name for each in training["devices"].values() for name in each["gpus"] or ["CPU"])
        lines.append(("Trained on", ", ".join(f"{count} x {name}" for name, count in kinds.items())))
        if peaks := [peak for each in training["devices"].values() for peak in each.get("peak_mib", ())]:
            lines.append(("GPU memory", f"at most {' / '.join(f'{peak:,}' for peak in peaks)} MiB"))
        if scores := training["validation"]:
            lines.append(("Validation", ", ".join(f"{name} {value:.3f}" for name, value in scores.items())))
    if metrics := result.get("metrics"):
        for name, scores in {"": metrics, **metrics.get("test_sets", {})}.items():
            if scores["balanced_accuracy"] is not None:
                lines.append(_test_line(name, scores))
    if verdict := result.get("verdict"):
        summary, *reasons = verdict["reasons"]
        lines += [("Verdict", summary), *(("", reason) for reason in reasons), ("Report", result["report"])]
    for title, text in lines:
        print_titled(title, text)
    print_shortfall(result)


def _test_line(test_set: str, scores: Mapping[str, Any]) -> tuple[str, str]:
    if "f1" in scores:
        title, text = (
            "Test",
            f"mean F1 {scores['f1']:.3f}, average precision {scores['average_precision']:.3f}",
        )
    else:
        title, text = (
            "Test accuracy",
            f"{scores['accuracy']:.3f} (balanced {scores['balanced_accuracy']:.3f})",
        )
    return (title, f'{text} on "{test_set}", {counted(scores["pictures"], "picture")}' if test_set else text)
