"""`imagepipeline models`: look into the registry, export a version and roll back."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from imagepipeline.cli.options import JsonOption, NameArgument, StoreOption, VersionOption, print_json
from imagepipeline.registry.history import History, Registry, Rollback, model_names
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json

_RECENT_ENTRIES = 10

app = typer.Typer(help="List, show, export and roll back the models in the registry.", no_args_is_help=True)


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(help="List this model's versions instead.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the models, or the versions of one."""
    opened = Store.at(store)
    if name:
        registry = Registry(opened, name)
        history = registry.history()
        registry.version_in(history)
        rows = [_version_row(history, number) for number in history.promotions]
    else:
        rows = [_model_row(each, Registry(opened, each).history()) for each in model_names(opened)]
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
        **_version_row(history, chosen.number),
        "reasons": history.promotions[chosen.number].reasons,
        "folder": chosen.folder.uri,
        "report": chosen.report.uri,
    }
    if as_json:
        entries = [entry.model_dump(mode="json") for entry in history.entries]
        print_json({**facts, "job": chosen.facts["job"], "history": entries})
        return
    print(f"{chosen.name}, version {chosen.number} ({facts['status']})")
    shown = ("classes", "accuracy", "balanced_accuracy", "threshold", "as_of", "promoted_at", "override")
    for key in (*shown, "dataset", "code", "run", "folder", "report"):
        if facts[key] is not None:
            print(f"  {_title(key):<19}{_cell(key, facts[key])}")
    print()
    _print_table(("at", "outcome", "version", "reasons"), _recent(history))


@app.command()
def export(
    name: NameArgument,
    folder: Annotated[str, typer.Argument(help="Where to put it: a new or empty folder.")],
    version: VersionOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a version out of the store: both model files, the card, the attribution list and the report."""
    from imagepipeline.registry import packaging

    chosen, target = Registry(Store.at(store), name).version(version), Location.parse(folder)
    packaging.export(chosen, target)
    if as_json:
        print_json({"name": chosen.name, "version": chosen.number, "folder": target.uri})
    else:
        print(f"Exported version {chosen.number} of {chosen.name} to {target}")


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
    before = registry.version()
    after = registry.roll_back(to, reason)
    if mlflow := before.job.promote.mlflow or after.job.promote.mlflow:
        from imagepipeline.registry.tracking import log_rollback

        log_rollback(registry, mlflow)
    if as_json:
        print_json({"name": after.name, "version": after.number, "previous_version": before.number})
    else:
        print(f"The current version of {after.name} is {after.number}. It was {before.number}.")


@app.command()
def using(
    picture: Annotated[str, typer.Argument(help="A file, or a picture's key, page or SHA-1.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions, of every model, that used a picture."""
    from imagepipeline.registry.provenance import uses_of

    _print_rows(uses_of(Store.at(store), picture), as_json, f"No version used {picture}.")


def _model_row(name: str, history: History) -> Json:
    current = history.promotions.get(history.current or 0)
    return {
        "name": name,
        "version": history.current,
        "versions": len(history.promotions),
        "balanced_accuracy": current.balanced_accuracy if current else None,
        "as_of": current.as_of.isoformat() if current else None,
        "rejections_in_a_row": history.rejections_in_a_row,
    }


def _version_row(history: History, number: int) -> Json:
    verdict = history.promotions[number]
    past = "rolled back" if number in history.rolled_back else "replaced"
    return {
        "version": number,
        "status": "current" if number == history.current else past,
        "baseline": number in history.baselines,
        "accuracy": verdict.accuracy,
        "balanced_accuracy": verdict.balanced_accuracy,
        "as_of": verdict.as_of.isoformat(),
        "override": verdict.override,
    }


def _recent(history: History) -> Iterable[Json]:
    for entry in history.entries[-_RECENT_ENTRIES:]:
        reasons = entry.reason if isinstance(entry, Rollback) else " ".join(entry.reasons)
        yield {**entry.model_dump(mode="json"), "reasons": reasons}


def _print_rows(rows: list[Json], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        _print_table(list(rows[0]), rows)
    else:
        print(if_none)


def _print_table(columns: Sequence[str], rows: Iterable[Json]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(_title(key), overflow="fold") for key in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_cell(key, row[key]) for key in columns))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # One line for each row, for grep.
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def _title(key: str) -> str:
    return key.replace("_", " ")


def _cell(key: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else "-"
    if key in ("at", "as_of", "promoted_at"):
        return str(value)[:16].replace("T", " ")
    if isinstance(value, dict):
        return ", ".join(f"{name} {each}" for name, each in value.items() if each is not None)
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.1%}" if isinstance(value, float) else str(value)
