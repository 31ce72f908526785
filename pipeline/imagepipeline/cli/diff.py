"""The `models diff` command."""

import json
from typing import Annotated

import typer

from imagepipeline.artifacts.registry import Registry
from imagepipeline.cli.options import (
    JsonOption,
    NameArgument,
    StoreOption,
    print_json,
    print_titled,
    printable,
)
from imagepipeline.cli.tables import print_table
from imagepipeline_data.errors import counted, some_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json

_LISTED = 50


def diff(
    name: NameArgument,
    first: Annotated[int, typer.Argument(metavar="A", help="The version to start from.")],
    second: Annotated[int, typer.Argument(metavar="B", help="The version that fixed and broke pictures.")],
    out: Annotated[
        str | None, typer.Option(metavar="PAGE", help="An .html file that shows the pictures.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the pictures that a version fixed and broke, and the settings and data that changed."""
    from imagepipeline.inference.diff import diff_versions

    page = Location.parse(out) if out else None
    found = diff_versions(Registry(Store.at(store), name), first, second, page)
    changes = {"broken": found.broken, "fixed": found.fixed}
    if as_json:
        keys = {change: [each["key"] for each in pictures] for change, pictures in changes.items()}
        told = ("label", "before", "after", "out_of_fold")
        answers = {each["key"]: {field: each[field] for field in told} for each in found.fixed + found.broken}
        print_json(found._asdict() | keys | {"answers": answers})
        return
    print_titled(
        "Compared", f"{counted(found.compared, 'picture')} that both answered without having trained on them"
    )
    print_titled("Answers", f"{len(found.fixed):,} fixed, {len(found.broken):,} broken")
    print_titled("Data", _data(found.data))
    for at, (setting, values) in enumerate(found.settings.items()):
        before, after = (printable(json.dumps(each, ensure_ascii=False)) for each in values.values())
        print_titled("" if at else "Settings", f"{printable(setting)}: {before} -> {after}")
    if not found.settings:
        print_titled("Settings", "the same")
    if page:
        print_titled("Page", page.uri)
    rows = [
        [
            change,
            *(printable(each[field]) for field in ("key", "label", "before", "after")),
            "out of fold" if each["out_of_fold"] else "test",
        ]
        for change, pictures in changes.items()
        for each in pictures[:_LISTED]
    ]
    if rows:
        print()
        print_table(["", "picture", "label", f"version {first}", f"version {second}", "held out"], rows)
    if unlisted := len(found.fixed) + len(found.broken) - len(rows):
        print(f"and {unlisted:,} more, which --json lists")


def _data(data: Json) -> str:
    parts = [f"{data['added']:,} added, {data['removed']:,} removed, {data['relabelled']:,} relabelled"]
    renamed = [f"{old} -> {new}" for old, new in data["classes_renamed"].items()]
    for title, labels in (
        ("new", data["classes_added"]),
        ("gone", data["classes_removed"]),
        ("renamed", renamed),
    ):
        parts += [f"{title}: {some_of([printable(each) for each in labels])}"] if labels else []
    return "; ".join(parts)
