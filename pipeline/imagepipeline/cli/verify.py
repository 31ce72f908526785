"""`imagepipeline verify`: check a whole store."""

from dataclasses import asdict
from typing import Annotated

import typer

from imagepipeline.cli.options import JsonOption, StoreOption, existing_store, print_json


def verify(
    name: Annotated[str | None, typer.Argument(help="Check only this model and what its runs use.")] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Restore what has a copy, and set aside what can be made again.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every file in the store against its checksum. Exits with 1 while any damage is left."""
    from imagepipeline.maintenance.verify import verify_store

    opened = existing_store(store)
    checked, problems = verify_store(opened, name, repair=repair)
    left = sum(each.status == "damaged" for each in problems)
    if as_json:
        print_json({"ok": not left, "checked": checked, "problems": [asdict(each) for each in problems]})
    else:
        for each in problems:
            print(f"{each.status:<10}{each.message}")
        repaired = sum(each.status == "repaired" for each in problems)
        print(f"Checked {checked:,} things in {opened.root}: {left} damaged, {repaired} repaired.")
    raise typer.Exit(1 if left else 0)
