"""Accounts for the columns that have no role yet, which may hold labels, splits or groups.

A name tells what is harmless, such as `width`, and what is sure, such as `patient_id`. The rest go by their
values: whether they repeat, and how they agree with the labels in use.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from imagepipeline_data.errors import counted, some_of
from imagepipeline_data.sources.columns import Remarks
from imagepipeline_data.sources.doubts import Doubt, Way
from imagepipeline_data.sources.files import SourceFile
from imagepipeline_data.sources.groups import Cells, determines, group_column, is_named_like_a_group
from imagepipeline_data.sources.labelling import SEVERAL_LABELS, Choices, Labelling
from imagepipeline_data.sources.listing import Request
from imagepipeline_data.sources.words import SPLIT_WORDS, split_in, text_of, words_in

_OF_A_MODEL = "pred(icted|iction)?|suggested"
_HARMLESS = re.compile(
    "width|height|size|bytes|format|mode|frames?|channels|depth|dpi|resolution|orientation|ext|extension|mime"
    "|date|time|timestamp|datetime|year|month|day|hour|created|updated|modified|captured"
    "|ur[li]|link|page|notes?|comments?|remarks?|caption|description|text|title"
    "|author|photographer|artist|creator|credit|licen[cs]e|copyright|rights"
    "|sha|md|hash|checksum|index|idx|row|unnamed|version|error"
    "|iso|lens|exposure|aperture|views|count|age|weight"
    "|[xywh]|[xy]m(in|ax)|b?box|area|lat|latitude|lo?ng?|longitude|altitude|gps|exif"
    f"|scores?|confidence|probability|novelty|{_OF_A_MODEL}"
    "|annotat(or|ion)|labell?er|reviewer|agreement"
)
_LABEL_WORDS = ("label", "labels", "class", "classes", "category", "target", "cls")
_SPLIT_WORDS = {*SPLIT_WORDS, "split", "fold", "kfold", "partition", "subset", "holdout"}
_FILLERS = {"id", "name", "no", "is", "in", "for", "k", "cv", "set", "data"}
_OF_ONE_PICTURE = {"image", "img", "photo", "picture", "file", "original"}
_MEASURE = re.compile(r"-?\d*[.,]\d+(e-?\d+)?|\d{4}[-/:]\d\d[-/:]\d\d.*|\w+://.*|(\S+\s+){4}.*", re.DOTALL)
"""A fraction, a date, a URL or a sentence."""
_MOST_CELLS = 1_000_000
_PICTURES_FOR_A_LABEL = 3
_LEAST_GROUPS, _MOST_FOLDS = 8, 20
_LEAST_KAPPA, _LEAST_SURPRISES = 0.7, 5
_FILES_SAMPLED = 8


class Unused(NamedTuple):
    """The columns of one file that have no role."""

    names: Sequence[str]
    rows: Callable[[Sequence[str]], Iterable[Sequence[Any]]]
    """Yields each picture's key, if it may have several rows, then its label, and then the named cells."""
    taken: Collection[str] = ()
    """The roles that have a column."""


class Sample(NamedTuple):
    """Some of a table's pictures, with the labels in use and the columns that are not."""

    where: str
    labels: Cells
    columns: Mapping[str, Cells]


def is_harmless(name: str) -> bool:
    """Returns whether a column's name says that it describes a file or how it was made."""
    words = words_in(name)
    if is_named_like_a_label(name):
        return any(re.fullmatch(_OF_A_MODEL, word) for word in words)
    return not name or (any(map(_HARMLESS.fullmatch, words)) and not is_named_like_a_group(name))


def roles_in_files(
    files: Sequence[SourceFile],
    unused_in: Callable[[SourceFile], Unused],
    roles: Collection[str],
    remarks: Remarks,
    request: Request,
) -> dict[str, str]:
    """Returns more columns to use, for all of a source's files alike. The job is silent about `roles`."""
    if not request.labelled:
        return {}
    parts = [unused_in(file) for file in files[:: -(-len(files) // _FILES_SAMPLED)]]
    taken = {role for part in parts for role in part.taken} | {"split" for file in files if file.split}
    names = [*{name: None for part in parts for name in part.names if not is_harmless(name)}]
    pictures: dict[object, tuple[str | None, dict[str, str | None]]] = {}
    for at, part in enumerate(parts):
        some = [name for name in names if name in part.names]
        rows = itertools.islice(
            part.rows(some) if some else (), _MOST_CELLS // len(parts) // (len(names) + 2)
        )
        for number, (key, label, *cells) in enumerate(rows):
            with suppress(ValueError):  # The scan says what is wrong with the row.
                read = request.labelling.read(label), dict(zip(some, map(cell_text, cells), strict=True))
                pictures.setdefault((at, cell_text(key) or number), read)
    columns = {name: [cells.get(name) for _, cells in pictures.values()] for name in names}
    sample = Sample(files[0].name, [label for label, _ in pictures.values()], columns)
    return roles_among(sample, {*roles} - (taken - {"label"}), remarks, request.labelling)


def group_in_files(
    files: Sequence[SourceFile],
    unused_in: Callable[[SourceFile], Unused],
    chosen: str | Literal[False] | None,
    remarks: Remarks,
    request: Request,
) -> str | None:
    """Returns what to group by, in a kind of file that has no other columns to choose."""
    if chosen is not None or not request.labelled:
        return chosen if chosen and (request.labelled or request.grouped) else None
    found = roles_in_files(files, unused_in, ["group"], remarks, request)
    return remarks.checked(found, ()).get("group")


def cell_text(cell: Any) -> str | None:
    if isinstance(cell, Choices):
        return SEVERAL_LABELS.read(Choices(cell.present)) if cell.present else None
    return None if isinstance(cell, list | tuple | dict) else text_of(cell)


def roles_among(
    sample: Sample, roles: Collection[str], remarks: Remarks, labelling: Labelling
) -> dict[str, str]:
    """Returns the column for each of `roles` that has a sure one, and adds doubts about the others."""
    columns, found = {name: cells for name, cells in sample.columns.items() if any(cells)}, {}
    is_test_set = bool(remarks.precedent.test_set)  # It is never split, so nothing is asked about that.
    asked = replace(remarks, doubts={}) if is_test_set else remarks
    if "split" in roles and (name := _split_column(columns, sample.where, asked)):
        found["split"] = name
    if "group" in roles and (name := group_column(columns, sample.labels, sample.where, asked, labelling)):
        found["group"] = name
    has_groups = is_test_set or "group" not in roles or "group" in found
    for name, cells in columns.items():
        is_label = "label" in roles and is_named_like_a_label(name)
        is_odd = is_label and contradictions(cells, sample.labels)
        if not is_odd and (
            name in found.values() or determines(sample.labels, cells) or _are_measures(cells)
        ):
            continue
        as_labels = [("If it has the labels", f"{remarks.setting}.label: {name}")] if "label" in roles else []
        if is_odd or (is_label and repeats(cells)):
            ways = [*as_labels, ("If not", f"name the column that has them in {remarks.setting}.label")]
            remarks.doubt(_doubt(name, sample, "is named like labels, and differs from those in use", ways))
        elif not (has_groups or is_named_like_a_group(name)) and _may_be_groups(name, cells, sample.labels):
            ways = [
                ("To keep such pictures in one split", f"{remarks.setting}.group: {name}"),
                *as_labels,
                ("To pass over it", f"{remarks.setting}.group: false"),
            ]
            remarks.doubt(_doubt(name, sample, "may say which pictures are related", ways))
    return found


def _doubt(name: str, sample: Sample, problem: str, ways: Sequence[Way]) -> Doubt:
    values = [f'"{value}"' for value in dict.fromkeys(sample.columns[name]) if value]
    told = (
        f"{counted(len(values), 'value')} for {counted(len(sample.labels), 'picture')}: {some_of(values, 3)}"
    )
    return Doubt(f"column:{name}", f'The column "{name}" of {sample.where} {problem}. It has {told}.', ways)


def repeats(cells: Cells) -> bool:
    """Returns whether a column has a few values, as labels do and captions do not."""
    filled = [*filter(None, cells)]
    return 1 < len({*filled}) <= len(filled) / _PICTURES_FOR_A_LABEL


def contradictions(cells: Cells, labels: Cells) -> int:
    """Returns to how many pictures a column gives another label, if all its values are classes."""
    pairs = [
        (cell.casefold(), label.casefold())
        for cell, label in zip(cells, labels, strict=True)
        if cell and label
    ]
    has_classes = {cell for cell, _ in pairs} <= {label.casefold() for label in labels if label}
    return sum(cell != label for cell, label in pairs) if has_classes else 0


def may_be_labels(name: str, cells: Cells, labels: Cells) -> bool:
    """Returns whether a column sorts the pictures otherwise than the labels do."""
    is_sorting = is_named_like_a_label(name) or repeats(cells)
    is_the_same = determines(labels, cells) and determines(cells, labels)
    return is_sorting and len({*cells} - {None}) > 1 and not (is_the_same or _are_measures(cells))


def is_named_like_a_label(name: str) -> bool:
    words = [word for word in words_in(name) if word not in _FILLERS]
    return bool(words) and words[-1] in _LABEL_WORDS


def _are_measures(cells: Cells) -> bool:
    values = [*itertools.islice(filter(None, cells), 100)]
    return 2 * sum(bool(_MEASURE.fullmatch(value)) for value in values) > len(values)


def _split_column(columns: Mapping[str, Cells], where: str, remarks: Remarks) -> str | None:
    doubts = []
    for name, cells in columns.items():
        values, words = {cell.lower() for cell in cells if cell}, {*words_in(name)} - _FILLERS
        if not 1 < len(values) <= _MOST_FOLDS:
            continue
        problem = f'The column "{name}" of {where} looks like splits: {some_of(sorted(values))}.'
        pass_over = "To pass over it", f"{remarks.setting}.split: false"
        if values <= SPLIT_WORDS.keys():
            ways = [("To use it", f"{remarks.setting}.split: {name}"), pass_over]
            return None if remarks.is_kept(Doubt(f"column:{name}", problem, ways)) else name
        has_splits = repeats(cells) and 2 * sum(bool(split_in(each)) for each in values) > len(values)
        if has_splits or (words and words <= _SPLIT_WORDS):
            ways = [("To use it", 'write train, validation or test in a column "split"'), pass_over]
            doubts.append(Doubt(f"column:{name}", problem, ways))
    for doubt in doubts:
        remarks.doubt(doubt)
    return None


def _may_be_groups(name: str, cells: Cells, labels: Cells) -> bool:
    """Returns whether a column has many values that repeat, and which are ids or give away the label."""
    sizes, words = Counter(filter(None, cells)), words_in(name)
    if len(sizes) < _LEAST_GROUPS or len(sizes) > 0.9 * sizes.total():
        return False
    is_id = len(words) > 1 and words[-1] in ("id", "uid", "uuid") and words[-2] not in _OF_ONE_PICTURE
    has_ids = all(re.search(r"\d", value) and re.search(r"[^\W\d_]", value) for value in sizes)
    return is_id or bool(re.fullmatch(r"\w{1,4}id", name.lower())) or has_ids or _gives_away(cells, labels)


def _gives_away(cells: Cells, labels: Cells) -> bool:
    """Returns whether pictures of one value share a label far more often than by chance, by Cohen's kappa."""
    pairs = [(cell, label) for cell, label in zip(cells, labels, strict=True) if cell and label]
    first, sizes = dict(reversed(pairs)), Counter(label for _, label in pairs)
    chance = sum((size / len(pairs)) ** 2 for size in sizes.values())
    expected = (len(pairs) - len(first)) * (1 - chance)
    differing = sum(label != first[cell] for cell, label in pairs)
    return expected >= _LEAST_SURPRISES and 1 - differing / expected >= _LEAST_KAPPA
