"""A table beside pictures that are listed. It may add groups and splits, and must agree on labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.columns import (
    ROLES,
    Remarks,
    column_among,
    labelled_record,
    named_roles,
    open_roles,
)
from imagepipeline_data.sources.doubts import Doubt, Way
from imagepipeline_data.sources.groups import Cells, is_named_like_a_group
from imagepipeline_data.sources.labelling import Choices
from imagepipeline_data.sources.layouts.tree import Tree, to_ignore
from imagepipeline_data.sources.listing import Listing, Record, with_column
from imagepipeline_data.sources.other_columns import (
    Sample,
    cell_text,
    contradictions,
    is_harmless,
    is_named_like_a_label,
    may_be_labels,
    roles_among,
)
from imagepipeline_data.sources.words import SPLIT_WORDS, is_part

_SETTING = "source.folder.columns"
_OF_OUTPUTS = (
    ["novelty"],
    ["predicted"],
    ["suggested"],
    ["score", "version"],
    ["score", "scores"],
    ["sha1", "licence", "split"],
)


class SideTable(NamedTuple):
    name: str
    """What a message calls it."""
    pattern: str
    """What `source.folder.ignore` calls it."""
    rows: Sequence[tuple[int, Mapping[str, Any]]]
    """The place of each row's picture in the listing, and its cells by column."""


def is_output(names: Sequence[str]) -> bool:
    """Returns whether a table's columns are those of a model's answers, or of an export's credits."""
    has_signs = any(all(column_among(names, [name]) for name in signs) for signs in _OF_OUTPUTS)
    return has_signs or {*names} - {"path"} == {"label", "score"}


def with_side_table(
    listing: Listing, table: SideTable, tree: Tree, label: str | None = None, layout: str = ""
) -> Listing:
    """`label` is the column that replaces the listing's labels, which `layout` gave."""
    chosen, request = tree.settings.columns, tree.request
    names = [*{name: None for _, cells in table.rows for name in cells}]
    tree.columns.update(names)
    if label:
        listing, table = _relabelled(listing, table, label, tree)
    rows = dict(reversed(table.rows))
    places = sorted(rows)
    labels = listing.records["label"].take(pa.array(places, pa.int64())).to_pylist()
    named = {
        role: column_among(names, [getattr(chosen, role)]) for role in named_roles(ROLES, chosen) - {"label"}
    }
    columns = {
        name: [cell_text(rows[at].get(name)) for at in places]
        for name in names
        if name != label and name not in named.values() and not is_harmless(name)
    }
    remarks = Remarks(_SETTING, named, request.precedent)
    lacking = {role for role in ("group", "split", "weight") if _lacks(listing.records, role)}
    roles = open_roles(chosen) & (lacking | ({"label"} if label else set()))
    found = roles_among(Sample(table.name, labels, columns), roles, remarks, request.labelling)
    found = remarks.checked(
        found | {role: name for role, name in named.items() if name and role in lacking}, names
    )
    records = listing.records
    for role, name in found.items():
        records = with_column(records, role, _aligned(table, rows, name, role, len(records), tree))
    if not (label or tree.settings.layout or chosen.label):
        unused = {
            name: cells
            for name, cells in columns.items()
            if name not in found.values() and f"column:{name}" not in remarks.doubts
        }
        for doubt in _other_labels(table, unused, labels, layout, is_used=bool(found)):
            remarks.doubt(doubt)
    return listing.then(remarks.beside(records))


def _lacks(records: pa.Table, role: str) -> bool:
    """Training alone is the same as no splits."""
    return {*pc.unique(records[role]).to_pylist()} <= {None, "train" if role == "split" else None}


def _relabelled(listing: Listing, table: SideTable, label: str, tree: Tree) -> tuple[Listing, SideTable]:
    """Returns a record for each row, and the rows with their new places."""
    labelling, labels = tree.request.labelling, []
    for _, cells in table.rows:
        cell = cells.get(label)
        try:
            labels.append(labelling.read(Choices([*dict.fromkeys(cell)]) if isinstance(cell, list) else cell))
        except ValueError as error:
            raise UserError(f'source.folder: "{label}" in {table.name}: {error}') from None
    kept = [at for at, each in enumerate(labels) if each or not labelling.is_exclusive]
    places = pa.array([table.rows[at][0] for at in kept], pa.int64())
    records = with_column(
        listing.records.take(places), "label", pa.array([labels[at] for at in kept], pa.string())
    )
    left_out = len(listing.records) - len(places.unique())
    notes = [f'The labels are those in "{label}" of {table.name}.']
    notes += [f"Left out {counted(left_out, 'picture')} without a label in {table.name}."] if left_out else []
    rows = [(place, table.rows[at][1]) for place, at in enumerate(kept)]
    doubts = tuple(each for each in listing.doubts if not each.classes)  # The folders are no classes now.
    listing = replace(listing, records=records, notes=(*listing.notes, *notes), doubts=doubts)
    return listing, table._replace(rows=rows)


def _aligned(
    table: SideTable, rows: Mapping[int, Mapping[str, Any]], name: str, role: str, count: int, tree: Tree
) -> pa.Array:
    """Returns a column's values in the listing's order."""
    try:
        cells = ({role: rows[at].get(name)} if at in rows else {} for at in range(count))
        return pa.array(
            [getattr(labelled_record(Record(""), each, tree.request.labelling), role) for each in cells]
        )
    except ValueError as error:
        raise UserError(f'source.folder: "{name}" in {table.name}: {error}') from None


def _other_labels(
    table: SideTable, columns: Mapping[str, Cells], labels: Cells, layout: str, *, is_used: bool
) -> Iterator[Doubt]:
    """A table that gives groups or splits may well describe its subjects too, so it is asked less."""
    classes = {label.casefold() for label in labels if label}
    is_used = is_used and len(classes) > 1 and not all(map(is_part, classes))
    ways: list[Way] = []
    problem = ""
    for name, cells in columns.items():
        values = {cell.casefold() for cell in cells if cell}
        if is_named_like_a_group(name) or values <= SPLIT_WORDS.keys() - classes:
            continue
        is_telling = is_named_like_a_label(name) or not all(map(str.isdecimal, values))
        if is_telling and (differing := contradictions(cells, labels)):
            problem = f'"{name}" in {table.name} gives {counted(differing, "picture")} another label.'
        elif may_be_labels(name, cells, labels) and (is_named_like_a_label(name) or not is_used):
            some = next(filter(None, cells))
            problem = problem or f'"{name}" in {table.name} may have labels, such as "{some}".'
        else:
            continue
        ways.append((f'To learn "{name}"', f"{_SETTING}.label: {name}"))
    if not ways:
        return
    start = "The folders give no labels"
    if len(classes) > 1:
        start = "The labels are " + (
            "the folders' names" if layout in ("classes", "splits") else "in another file"
        )
        ways.append(("To keep the labels as they are", f"source.folder.layout: {layout}"))
    ways.append(("To pass over it", to_ignore(table.pattern)))
    yield Doubt(f"file:{table.pattern}", f"{start}, but {problem}", ways)
