"""`imagepipeline models`: look into the registry, export a version and roll back."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import Annotated

import typer

from imagepipeline.artifacts.history import History, Rollback
from imagepipeline.artifacts.metrics import Estimate
from imagepipeline.artifacts.old_formats import upgrade
from imagepipeline.artifacts.registry import Registry, histories, network_of, published_by, row_of
from imagepipeline.artifacts.versions import Version
from imagepipeline.cli.diff import diff
from imagepipeline.cli.options import (
    DryRunOption,
    JsonOption,
    NameArgument,
    StoreOption,
    VersionOption,
    examples,
    print_json,
    print_titled,
)
from imagepipeline.cli.tables import print_table
from imagepipeline.spec.promote import MlflowSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json

_RECENT_ENTRIES = 10
_SHOWN = (
    *("task", "backbone", "size", "precision", "classes", "measure", "score", "test_sets", "accuracy"),
    *("average_precision", "threshold", "thresholds", "unknown"),
    *("as_of", "unchanged_as_of", "promoted_at", "override", "dataset", "code", "run", "folder", "report"),
)
_ONLY_IF_ANY = ("unchanged_as_of", "rolled_back_from", "override", "pruned", "test_sets")
"""Columns that a table leaves out while they are empty."""

app = typer.Typer(
    help="List, show, compare, export, roll back and prune the models in the registry.",
    epilog=examples("models list flowers", "models export flowers out/", "models rollback flowers --to 2"),
    no_args_is_help=True,
)


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(help="List this model's versions instead.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the models, or the versions of one."""
    opened = Store.at(store)
    if name:
        rows: list[Json] = [dict(row) for row in Registry(opened, name).rows()]
    else:
        whole, damaged = histories(opened)
        rows = [_model_row(Registry(opened, each), history) for each, history in whole.items()]
        for each, damage in damaged.items():
            print(f'Warning: "{each}" cannot be listed. {damage}', file=sys.stderr)
        if damaged and not rows:
            raise typer.Exit(2)
    _print_rows(rows, as_json, f"There are no models in {opened.root}.")


@app.command()
def show(
    name: NameArgument, version: VersionOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Show a version, and the model's history."""
    registry = Registry(Store.at(store), name)
    history = registry.history()
    chosen = registry.version_in(history, version)
    facts = {
        **chosen.describe(),
        **row_of(chosen, history),
        "reasons": history.promotions[chosen.number].reasons,
        "folder": chosen.folder.uri,
        "report": chosen.report.uri,
    }
    if as_json:
        entries = [entry.model_dump(mode="json") for entry in history.entries]
        print_json({**facts, "job": chosen.public_job(), "history": entries})
        return
    print(f"{chosen.name}, version {chosen.number} ({facts['status']})")
    facts = facts["metrics"] | facts
    for key in _SHOWN:
        if facts.get(key) not in (None, {}):
            print_titled(f"  {_title(key)}", _cell(key, facts[key]), indent=21)
    print()
    print_table(*_cells(("at", "outcome", "version", "reasons"), _recent(history)), piped_width=120)


app.command()(diff)


@app.command()
def export(
    name: NameArgument,
    folder: Annotated[str, typer.Argument(help="Where to put it: a new or empty folder.")],
    version: VersionOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
    with_records: Annotated[
        bool,
        typer.Option(
            "--with-records/--model-only",
            help="Also write the report, the credits and the other files that list or show pictures.",
        ),
    ] = False,
    forms: Annotated[
        str, typer.Option(metavar="NAMES", help="The forms to write, separated by commas.")
    ] = "onnx,saved_model,keras",
) -> None:
    """Write a version as ONNX, a SavedModel and a Keras file, each checked against predict, with a card."""
    from imagepipeline.packaging.export import export
    from imagepipeline.packaging.forms import FORMS

    names = [form.strip() for form in forms.split(",")]
    for form in (form for form in names if form not in FORMS):
        raise UserError(f'--forms: there is no form "{form}". Choose from {", ".join(FORMS)}.')
    chosen, target = Registry(Store.at(store), name).version(version), Location.parse(folder)
    with redirect_stdout(sys.stderr):  # Libraries print, and standard output is for the result.
        written = export(chosen, target, names, with_records=with_records)
    shipped = [form for form, file in FORMS.items() if file in written.agreement]
    if as_json:
        left_out = {form: written.left_out[file] for form, file in FORMS.items() if file in written.left_out}
        place = {"name": chosen.name, "version": chosen.number, "folder": target.uri}
        print_json(place | {"forms": shipped, "left_out": left_out})
    else:
        print(f"Exported version {chosen.number} of {chosen.name} to {target}")
        print(f"Forms: {', '.join(shipped) or 'none but the one that `serve` and `load` run'}")


@app.command()
def rollback(
    name: NameArgument,
    to: Annotated[
        int | None,
        typer.Option("--to", "--version", help="Default: the version that the current one replaced."),
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Kept in the history.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier version current. No run will promote what was rolled back."""
    registry = Registry(Store.at(store), name)
    before = registry.version_in(registry.history())
    upgrade(registry.store)
    after = registry.roll_back(to, reason)
    if mlflow := _mlflow_of(before) or _mlflow_of(after):
        from imagepipeline.packaging.tracking import log_rollback

        log_rollback(registry, mlflow)
    if as_json:
        print_json({"name": after.name, "version": after.number, "previous_version": before.number})
    else:
        print(f"The current version of {after.name} is {after.number}. It was {before.number}.")


@app.command()
def prune(
    name: NameArgument,
    keep: Annotated[
        int, typer.Option(metavar="N", min=0, help="Spare this many of the newest versions.")
    ] = 3,
    dry_run: DryRunOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Free the model files of old versions. The current version, its baseline and the history stay."""
    from rich.filesize import decimal

    from imagepipeline.maintenance.prune import prune_versions

    freed = prune_versions(Registry(Store.at(store), name), keep, dry_run=dry_run)
    total = sum(freed.values())
    if as_json:
        print_json({"name": name, "dry_run": dry_run, "pruned": list(freed), "bytes": total})
    elif freed:
        which = f"version{'s' * (len(freed) > 1)} {', '.join(map(str, freed))}"
        print(f"{'Would free' if dry_run else 'Freed'} {decimal(total)}: the models of {which} of {name}.")
    else:
        print(f"{name} has no version to prune.")


@app.command()
def using(
    picture: Annotated[str, typer.Argument(help="A file, or a picture's key, page or SHA-1.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions, of every model, that used a picture."""
    from imagepipeline.maintenance.provenance import uses_of

    uses, damages = uses_of(Store.at(store), picture)
    if uses or not damages:
        _print_rows(uses, as_json, f"No version used {picture}.")
    if damages:  # Somebody may be answering a takedown notice, so a partial list must not pass for the whole.
        raise UserError(f"Some models could not be searched. {' '.join(map(str, damages))}")


def _mlflow_of(version: Version) -> MlflowSettings | None:
    """The rollback has happened by now, and the version that it left may well be a damaged one."""
    try:
        return version.job.promote.mlflow and version.job_with_secrets().promote.mlflow
    except UserError as error:
        print(
            f"Warning: MLflow's settings cannot be read from version {version.number}. {error}",
            file=sys.stderr,
        )
        return None


def _model_row(registry: Registry, history: History) -> Json:
    current = history.promotions.get(history.current or 0)
    unchanged = history.unchanged_as_of(history.current) if history.current else None
    scores = published_by(registry.store, current).as_json() if current else {}
    return {
        "name": registry.name,
        "version": history.current,
        "versions": len(history.promotions),
        **(network_of(registry.version_in(history)) if current else {"backbone": None, "size": None}),
        "balanced_accuracy": current.balanced_accuracy if current else None,
        **{key: scores.get(key) for key in ("measure", "score", "test_sets")},
        "as_of": current.as_of.isoformat() if current else None,
        "rejections_in_a_row": history.rejections_in_a_row,
        "unchanged_as_of": unchanged.isoformat() if unchanged else None,
        "rolled_back_from": history.rolled_back_from,
    }


def _recent(history: History) -> Iterable[Json]:
    for entry in history.entries[-_RECENT_ENTRIES:]:
        reasons = entry.reason if isinstance(entry, Rollback) else "\n".join(entry.reasons)
        yield {**entry.model_dump(mode="json"), "reasons": reasons}


def _print_rows(rows: list[Json], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        # One measure heads the scores. Several need a column of their own.
        measures = {row["measure"] for row in rows if row.get("measure")}
        hidden = ("accuracy", "balanced_accuracy", *(["measure"] if len(measures) < 2 else []))
        columns = [key for key in rows[0] if key not in _ONLY_IF_ANY or any(row[key] for row in rows)]
        titles, cells = _cells([key for key in columns if key not in hidden], rows)
        print_table(
            [each if each != "score" or len(measures) != 1 else min(measures) for each in titles], cells
        )
    else:
        print(if_none)


def _cells(columns: Sequence[str], rows: Iterable[Json]) -> tuple[list[str], list[list[str]]]:
    """Returns a table's headers and its rows, as text."""
    return [_title(key) for key in columns], [[_cell(key, row[key]) for key in columns] for row in rows]


def _title(key: str) -> str:
    return key.replace("_", " ")


def _cell(key: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else "-"
    if key in ("at", "as_of", "unchanged_as_of", "promoted_at"):
        return str(value)[:16].replace("T", " ")
    if isinstance(value, dict) and key == "score":
        return str(Estimate(**value))
    if isinstance(value, dict) and key == "test_sets":
        return ", ".join(f"{name} {_cell('score', each)}" for name, each in value.items()) or "-"
    if isinstance(value, dict):
        return ", ".join(f"{name} {each}" for name, each in value.items() if each is not None)
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.1%}" if isinstance(value, float) else str(value)
