"""Finds the column that says which pictures are related, as `patient_id` does, and counts its groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError, counted, some_of
from imagepipeline_data.sources.columns import Remarks
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.listing import Listing, Request, with_column
from imagepipeline_data.sources.words import words_in

Cells = Sequence[str | None]
"""A column, with a cell for each picture."""

_SUBJECTS = (
    "patient|subject|participant|individual|person|identity|donor|case|lesion|specimen|slide|study|series|exam"
    "|visit|encounter|session|sequence|seq|video|clip|burst|recording|track|observation|group"
)
_ID = "u?id|uuid|no|nr|num|number|idx|index|code|name|key|hash|ur[li]|path|file(?: ?name)?"
_GROUP = re.compile(
    rf"(?:(?:source|original|parent) )?(?:{_SUBJECTS})|(?:.* )?(?:{_SUBJECTS})(?: ?instance)? ?(?:{_ID})"
)
"""`age_group` and `use_case` are none."""
_IN_A_PATH = rf"(?i)(?:^|[/ _-])(?P<subject>(?:{_SUBJECTS})[ _-]?(?:id[ _-]?)?\d+)"
_SPLITS = 3
_LEAST_GROUPS = 20  # With fewer, validation and test would have two or three each.
_MOST_LOST = 0.1  # Of the pictures, to classes that have too few groups.


def is_named_like_a_group(name: str) -> bool:
    return bool(_GROUP.fullmatch(" ".join(words_in(name.rpartition(".")[2]))))


def determines(first: Cells, second: Cells) -> bool:
    """Returns whether pictures that agree in the first column always agree in the second."""
    pairs = {pair for pair in zip(first, second, strict=True) if None not in pair}
    return len(pairs) == len({value for value, _ in pairs})


def group_column(
    columns: Mapping[str, Cells], labels: Cells, where: str, remarks: Remarks, labelling: Labelling
) -> str | None:
    """Returns the column to group by, of those whose name says so and whose values repeat.

    Of several, such as a patient's and a study's, that is the one whose groups hold the others'.
    """
    counts = {
        name: count
        for name, cells in columns.items()
        if is_named_like_a_group(name)
        and 1 < (count := len({*cells} - {None}) + cells.count(None)) < len(cells)
        and not determines(labels, cells)
    }
    ample = [name for name in counts if counts[name] >= _LEAST_GROUPS]
    # A few values that cut across the groups of another column only number a subject's visits or frames.
    names = [
        name
        for name in sorted(counts, key=counts.__getitem__)
        if name in ample or all(determines(columns[other], columns[name]) for other in ample)
    ]
    if not names:
        return None
    name, count = names[0], counts[names[0]]
    problem = f'The column "{name}" of {where} puts {len(labels):,} pictures in {counted(count, "group")}'
    obstacle = ""
    if _are_few(count, labels, columns[name], labelling):
        obstacle = ", which is few to fill three splits for each class"
    elif crossing := [other for other in names if not determines(columns[other], columns[name])]:
        obstacle = f', and "{crossing[0]}" puts them in others'
    doubt = Doubt(
        f"column:{name}",
        f"{problem}{obstacle}. If related pictures lie in several splits, the score is too high.",
        [
            *((f'To keep each "{each}" in one split', f"{remarks.setting}.group: {each}") for each in names),
            ("If the pictures are unrelated", f"{remarks.setting}.group: false"),
        ],
    )
    if obstacle:
        remarks.doubt(doubt)
    return None if obstacle or remarks.is_kept(doubt) else name


def with_groups_in_paths(records: pa.Table, setting: str, request: Request) -> Listing:
    """Groups by a part such as `patient12` that most keys have, where nothing else gives groups or splits.

    With splits of its own, a source may number each one's patients afresh.
    """
    has_splits = request.precedent.test_set or {*records["split"].unique().to_pylist()} - {None, "train"}
    if has_splits or records["group"].null_count < len(records):
        return Listing(records)
    groups = pc.utf8_lower(pc.struct_field(pc.extract_regex(records["key"], _IN_A_PATH), "subject"))
    count, named = len(groups.unique().drop_null()), len(groups) - groups.null_count
    if not 1 < count < named or 2 * named < len(records):
        return Listing(records)
    cells, labels = groups.to_pylist(), records["label"].to_pylist()
    if determines(labels, cells):  # These are the names of classes.
        return Listing(records)
    problem = f'The paths name {count:,} groups of pictures, such as "{next(filter(None, cells))}".'
    ways = [
        ("To keep each in one split", "name them in a manifest's `group`"),
        ("If not", f"{setting}: false"),
    ]
    doubt = Doubt("groups in paths", problem, ways)
    if _are_few(count, labels, cells, request.labelling):
        doubt = doubt._replace(problem=f"{problem} That is few to fill three splits for each class.")
        return Listing(records, doubts=(doubt,))
    if request.precedent.keeps(doubt):
        return Listing(records, doubts=(doubt,))
    note = f"{problem} Each stays in one split, unless {setting} is false."
    return Listing(with_column(records, "group", groups), (note,))


def _are_few(count: int, labels: Cells, groups: Cells, labelling: Labelling) -> bool:
    return count < _LEAST_GROUPS or (labelling.is_exclusive and _share_lost(labels, groups) > _MOST_LOST)


def _share_lost(labels: Cells, groups: Cells) -> float:
    """Returns the share of the pictures that are in classes which only the grouping makes too small."""
    members = defaultdict(set)
    for at, (label, group) in enumerate(zip(labels, groups, strict=True)):
        members[label].add(group or at)
    sizes = Counter(filter(None, labels))
    return sum(size for label, size in sizes.items() if len(members[label]) < _SPLITS <= size) / len(labels)


def check_group_count(records: pa.Table, labelling: Labelling) -> None:
    """Refuses groups that are the reason why no two classes can fill their splits."""
    if records["group"].null_count == len(records) or records["split"].null_count < len(records):
        return
    rows, names = labelling.members(records["label"])
    groups = pc.coalesce(records["group"], records["key"]).take(rows)
    sizes = pa.table({"label": names, "group": groups}).drop_null().group_by("label")
    counts = sizes.aggregate([("group", "count"), ("group", "count_distinct")])
    with_pictures, with_groups = (
        np.sum(counts[name].to_numpy() >= _SPLITS) for name in counts.column_names[1:]
    )
    if with_groups < 2 <= with_pictures:
        distinct = [f'"{name}"' for name in records["group"].unique().drop_null().to_pylist()]
        raise UserError(
            f"The source has {counted(len(distinct), 'group')} ({some_of(distinct, 4)}), and each must stay "
            f"in one split. A class needs {_SPLITS} groups to fill train, validation and test, and "
            f"{'only one' if with_groups else 'none'} has them. Add pictures of other groups, or name a "
            "finer column in `columns.group`, or set that to false if the pictures are unrelated."
        )
