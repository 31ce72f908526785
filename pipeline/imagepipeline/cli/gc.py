"""`imagepipeline gc`: free old runs and caches."""

from collections import Counter
from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

import typer

from imagepipeline.cli.options import DryRunOption, JsonOption, StoreOption, existing_store, print_json

_CENTURY = 36_500


def gc(
    dry_run: DryRunOption = False,
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", min=0, max=_CENTURY, help="Spare whatever is younger.")
    ] = 7,
    expire_after: Annotated[
        float,
        typer.Option(
            metavar="DAYS", min=0, max=_CENTURY, help="Give up on an unfinished run idle this long."
        ),
    ] = 14,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Free old runs and caches. Whatever a version or a live run needs is spared."""
    from rich.filesize import decimal

    from imagepipeline.maintenance.gc import collect

    opened = existing_store(store)
    garbage = collect(opened, grace=timedelta(older_than), expiry=timedelta(expire_after), dry_run=dry_run)
    total = sum(each.size for each in garbage)
    if as_json:
        print_json({"dry_run": dry_run, "bytes": total, "garbage": [asdict(each) for each in garbage]})
        return
    for kind, count in Counter(each.kind for each in garbage).items():
        print(f"{kind:<16}{count:>7,}{decimal(sum(each.size for each in garbage if each.kind == kind)):>12}")
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(total)} in {opened.root}.")
