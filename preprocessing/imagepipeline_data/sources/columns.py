"""Which column of a manifest or table holds what, and what its cells mean."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.listing import Listing, Record, Request
from imagepipeline_data.sources.settings import Columns
from imagepipeline_data.sources.words import SPLIT_WORDS, label_from, text_of
from imagepipeline_data.storage import Location

Names = Mapping[str, Sequence[str]]
"""For each role, the names that its column may have, the likeliest first."""

IDS = ("image_id", "img_id", "id_code", "id")
PATH: Names = {
    "path": (
        *("path", "file_path", "image_path", "img_path", "filename", "filenames", "file", "image_file"),
        *("image_file_name", "image", "img", "photo", "picture", "uri", "key", "image_name", "filepaths"),
        *("url", "image_url", "img_url", *IDS),
    )
}
ROLES: Names = {
    "label": (
        "label",
        "labels",
        "class",
        "class_name",
        "category",
        "num_id",
        "class_id",
        "label_id",
        "target",
    ),
    "group": ("group", "group_id"),
    "split": ("split",),
    "weight": ("weight", "sample_weight"),
}
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")  # 1,234 could be either of two numbers.


def plain_name(name: str) -> str:
    """What is left of a column's name without letter case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def column_among(present: Sequence[str], names: Sequence[str]) -> str | None:
    """The column that has the likeliest of these names."""
    return next((one for name in names for one in present if plain_name(one) == plain_name(name)), None)


def candidates(usual: Names, chosen: Columns) -> Names:
    """The usual names, unless the job chose another or none."""
    choices = {role: getattr(chosen, role) for role in usual}
    return {role: [name] if name else usual[role] for role, name in choices.items() if name is not False}


def choose_columns(
    present: Sequence[str], wanted: Names, required: Collection[str], file: Location, setting: str
) -> dict[str, str]:
    """The name in `present` of each role that has a column. `setting` is where the user can name one."""
    columns = {}
    for role, names in wanted.items():
        matches = ([one for one in present if plain_name(one) == plain_name(name)] for name in names)
        found = next(filter(None, matches), [])
        if len(found) > 1:
            raise UserError(f'{file} has {len(found)} columns called "{found[0]}". Rename all but one.')
        if found:
            columns[role] = found[0]
        elif role in required:
            hint = did_you_mean(names[0], filter(None, present))
            raise UserError(f'{file} has no column "{names[0]}". {hint} Name yours in {setting}.{role}.')
    return columns


def named_roles(usual: Names, chosen: Columns) -> set[str]:
    """Returns the columns that the job names, by role, and refuses one that is not there."""
    return {role for role in usual if getattr(chosen, role)}


def roles_for(request: Request) -> Names:
    """The columns of `ROLES` that this request reads."""
    if request.labelled:
        return ROLES
    return {"group": ROLES["group"]} if request.grouped else {}


def labelled_record(record: Record, cells: Mapping[str, Any], labelling: Labelling) -> Record:
    """Adds what a row's cells say, by role. Raises ValueError for a cell that makes no sense."""
    group, split, weight = (text_of(cells.get(role)) for role in ("group", "split", "weight"))
    return record._replace(
        label=labelling.read(cells.get("label")),
        group=group and label_from(group),
        split=split and _split(split),
        weight=_weight(weight) if weight else None,
    )


def _split(text: str) -> str:
    if text.lower() not in SPLIT_WORDS:
        raise ValueError(f'"{text}" is not a split. Write train, validation or test, or leave it blank.')
    return SPLIT_WORDS[text.lower()]


def _weight(text: str) -> float:
    try:
        weight = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        weight = math.nan
    if not 0 <= weight < 1e30:
        raise ValueError(
            f'"{text}" is not a weight. Write a number of 0 or more, as in 1.5, or leave it blank.'
        )
    return weight


@dataclass
class Remarks:
    """What there is to say about a source's files. Several threads may add to it."""

    setting: str
    """Where the user names columns."""
    named: Collection[str]
    notes: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def on_columns(self, columns: Mapping[str, str], file: Location) -> None:
        """Tells of columns that change the training although the job did not name them."""
        for role in {"group", "split", "weight"} & columns.keys() - {*self.named}:
            told = f'The column "{columns[role]}" of {file.name} gives each picture its {role}'
            way_out = f"To pass over it, set {self.setting}.{role} to false."
            if role == "weight" and plain_name(columns[role]) == "weight":  # It may be an animal's.
                self.warnings.add(
                    f"{told} in the loss. {way_out} If that is meant, set it to the column's name."
                )
            else:
                self.notes.add(f"{told}. {way_out}")

    def beside(self, records: pa.Table) -> Listing:
        return Listing(records, tuple(sorted(self.notes)), warnings=tuple(sorted(self.warnings)))
