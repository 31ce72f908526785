"""The sheet that `imagepipeline pick` writes, with some or all of its labels filled in."""

from imagepipeline_data.sources.columns import Names, column_among
from imagepipeline_data.sources.dialects.base import with_derived
from imagepipeline_data.sources.sheets import Sheet
from imagepipeline_data.sources.words import text_of, without_apostrophe

DIALECT = "a sheet of picked pictures"


def translate(sheet: Sheet, wanted: Names) -> Sheet | None:
    label = column_among(sheet.names, wanted.get("label", ()))
    if not (label and all(column_among(sheet.names, [name]) for name in ("key", "suggested", "path"))):
        return None
    return with_derived(
        sheet, DIALECT, [label], label=lambda row: without_apostrophe(text_of(row[label]) or "")
    )
