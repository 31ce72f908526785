"""Lines of `path label`, as Caffe and ImageNet's tools write them. A header, if any, has spaces too."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import Names, column_among
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.sheets import Rows, Sheet, lines_of
from imagepipeline_data.sources.words import PICTURE_SUFFIX

_SUFFIX = re.compile(rf'{PICTURE_SUFFIX}(?:\?\S*?)?(?="?([\s,;|]|$))', re.IGNORECASE)
_SEPARATORS = " \t,;|"


def translate(sheet: Sheet, wanted: Names, labelling: Labelling) -> Sheet | None:
    def lines() -> Iterator[tuple[int, str]]:
        numbered = enumerate(map(str.strip, lines_of(sheet.file, sheet.text)), 1)
        return ((number, line) for number, line in numbered if line and not line.startswith("#"))

    _, first = next(lines(), (0, ""))
    words = first.split(" ")
    has_header = len(words) == 2 and all(
        map(column_among, zip(words), (wanted["path"], wanted.get("label", words)))
    )
    if not has_header and not _starts_with_a_path(first):
        return None

    def rows(names: Sequence[str]) -> Rows:
        for number, line in itertools.islice(lines(), int(has_header), None):
            path, label = _parts(line)
            is_more = any(re.search(r"[\t,;|]|^\d+ +\d+", each) for each in labelling.choices(label).present)
            if is_more and not label.startswith('"'):
                raise UserError(
                    f"{sheet.file}, line {number}: there is more than a path and a label. "
                    "Add a first line that names the columns, with commas or tabs between the cells."
                )
            yield f"line {number}", [path if name == "path" else label.strip('"') for name in names]

    names = ["path", "label"] if has_header or _parts(first)[1] else ["path"]
    dialect = "a list with a path and a label on each line"
    return replace(
        sheet, names=names, rows=rows, has_header=has_header, dialect=dialect, lists_unlabelled=True
    )


def _starts_with_a_path(line: str) -> bool:
    return bool(_SUFFIX.search(line) or re.fullmatch(r"[^\s,;]+/[^\s,;]+ +\d+", line))


def _parts(line: str) -> tuple[str, str]:
    """Both may have spaces, so the path ends at its suffix. Without one, the label is the last word."""
    if suffix := _SUFFIX.search(line):
        return line[: suffix.end()].lstrip('"'), line[suffix.end() :].removeprefix('"').strip(_SEPARATORS)
    path, _, label = line.replace("\t", " ").rpartition(" ")
    return (path, label) if path else (label, "")
