"""Which column of a manifest or table holds what, and what its cells mean."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.sources.doubts import Doubt, Precedent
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
    """Returns the roles whose column the job names."""
    return {role for role in usual if getattr(chosen, role)}


def open_roles(chosen: Columns) -> set[str]:
    """Returns the roles about which the job is silent, so that any column may have them."""
    return {role for role in ("label", "group", "split") if getattr(chosen, role) is None}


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
    precedent: Precedent
    notes: set[str] = field(default_factory=set)
    doubts: dict[str, Doubt] = field(default_factory=dict)

    def doubt(self, doubt: Doubt) -> None:
        self.doubts.setdefault(doubt.name, doubt)

    def is_kept(self, doubt: Doubt) -> bool:
        """Returns whether the model keeps an older reading in place of the right one, and records that."""
        if is_kept := self.precedent.keeps(doubt):
            self.doubt(doubt)
        return is_kept

    def checked(self, columns: Mapping[str, str], present: Sequence[str]) -> dict[str, str]:
        """Tells of columns that change the training although the job did not name them.

        One that is merely called `weight` may be an animal's, and is dropped.
        """
        columns, weight = dict(columns), columns.get("weight", "")
        if plain_name(weight) == "weight" and "weight" not in self.named:
            use = f"{self.setting}.weight: {weight}"
            ways = [("To weight the loss by it", use), ("To pass over it", f"{self.setting}.weight: false")]
            if not self.is_kept(Doubt("column:weight", f'"{weight}" may be no weight in the loss.', ways)):
                self.notes.add(f'The column "{weight}" was passed over. To weight the loss by it, set {use}.')
                del columns["weight"]
                if other := column_among(present, ["sample_weight"]):
                    columns["weight"] = other
        for role in {"group", "split", "weight"} & columns.keys() - {*self.named}:
            self.notes.add(
                f'The column "{columns[role]}" gives each picture its {role}. '
                f"To pass over it, set {self.setting}.{role} to false."
            )
        return columns

    def beside(self, records: pa.Table) -> Listing:
        doubts = tuple(doubt for _, doubt in sorted(self.doubts.items()))
        return Listing(records, tuple(sorted(self.notes)), doubts=doubts)
