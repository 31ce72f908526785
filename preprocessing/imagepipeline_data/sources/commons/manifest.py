"""A table of file titles or page ids, with labels."""

from collections import defaultdict

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import choose_columns
from imagepipeline_data.sources.commons.titles import file_reference
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.sheets import open_sheet
from imagepipeline_data.sources.words import text_of
from imagepipeline_data.storage import Location

_SETTING = "source.commons.manifest"
_COLUMNS = {
    "page_id": ("page_id",),
    "title": ("title", "page_title", "file", "file_name", "image_file_name", "img_name", "url"),
    "label": ("label", "class", "labels"),
}


def read_files(path: str, labelled: bool, labelling: Labelling) -> dict[str | None, list[int | str]]:
    """The files of each label. Where a row has both, its page id beats its title."""
    file = Location.parse(path)
    if (entry := file.stat()) is None or entry.is_folder:
        raise UserError(f"{_SETTING}: {file} is not a file. Give a table of titles or page ids, with labels.")
    sheet = open_sheet(file, list(_COLUMNS.values()))
    columns = choose_columns(sheet.names, _COLUMNS, (), file, _SETTING)
    if not columns.keys() - {"label"} or (labelled and "label" not in columns):
        raise UserError(f"{_SETTING}: {file} needs a header such as `title,label` or `page_id,label`.")
    files: dict[str | None, list[int | str]] = defaultdict(list)
    for place, row in sheet.rows(list(columns.values())):
        try:
            cells = dict(zip(columns, row, strict=True))
            label = labelling.read(cells.get("label"))
            if labelled and not label:
                raise ValueError("the label is blank. Fill it in, or remove the row.")
            named = file_reference(text_of(cells.get("page_id")) or text_of(cells.get("title")) or "")
            for name in (label and labelling.choices(label).present) or [label]:
                files[name].append(named)
        except ValueError as error:
            raise UserError(f"{_SETTING}: {file}, {place}: {error}") from None
    if not files:
        raise UserError(f"{_SETTING}: {file} has no rows below its header.")
    return files
