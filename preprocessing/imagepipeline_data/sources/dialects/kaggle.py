"""Kaggle's lists: an id, which is a file's name without its suffix, and one other column."""

from imagepipeline_data.sources.columns import IDS, Names, column_among
from imagepipeline_data.sources.dialects.base import with_derived
from imagepipeline_data.sources.sheets import Sheet


def translate(sheet: Sheet, wanted: Names) -> Sheet | None:
    ids = column_among(sheet.names, IDS)
    others = [name for name in sheet.names if name and name != ids]
    if not ids or len(others) != 1 or any(column_among(others, names) for names in wanted.values()):
        return None
    dialect = f'a list of ids, with the labels in "{others[0]}"'
    return with_derived(sheet, dialect, others, label=lambda row: row[others[0]])
