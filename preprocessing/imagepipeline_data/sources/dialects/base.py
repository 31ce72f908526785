"""What the dialects share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from imagepipeline_data.sources.columns import Names, plain_name
from imagepipeline_data.sources.sheets import Rows, Sheet

Dialect = Callable[[Sheet, Names], Sheet | None]
"""Takes the names that each role's column may have, and returns None for a sheet that is not its kind."""


def with_derived(
    sheet: Sheet, dialect: str, inputs: Sequence[str], **columns: Callable[[dict[str, Any]], Any]
) -> Sheet:
    """Adds columns that are computed from a row's `inputs`, in place of any of the same name."""

    def rows(names: Sequence[str]) -> Rows:
        stored = list(dict.fromkeys([*inputs, *(name for name in names if name not in columns)]))
        for place, cells in sheet.rows(stored):
            row = dict(zip(stored, cells, strict=True))
            yield place, [columns[name](row) if name in columns else row[name] for name in names]

    kept = [name for name in sheet.names if plain_name(name) not in columns]
    return replace(sheet, names=[*columns, *kept], rows=rows, dialect=dialect, lists_unlabelled=True)
