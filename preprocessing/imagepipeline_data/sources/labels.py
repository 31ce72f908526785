"""What is done to the labels and splits of any source, once all its records are in."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.labelling import SEPARATOR, Labelling
from imagepipeline_data.sources.listing import Record, Request, with_column
from imagepipeline_data.sources.settings import FilesSettings

NO_LABEL = "it has no label"


def classes_of(records: pa.Table, setting: str, labelling: Labelling) -> list[str]:
    classes = pc.unique(labelling.members(pc.unique(records["label"])).names).drop_null()
    if len(classes) > labelling.most_classes:
        raise _too_many(f"{setting} has {len(classes):,}", classes[0].as_py(), labelling)
    return classes.to_pylist()


def within_the_class_limit(records: Iterable[Record], where: str, request: Request) -> Iterator[Record]:
    """Passes the records on, and stops at the first class too many, before the rest are looked for."""
    labelling, classes = request.labelling, set[str]()
    for record in records:
        if record.label and record.label not in classes:
            is_several = request.separator and not labelling.is_exclusive
            text = record.label.replace(str(request.separator), SEPARATOR) if is_several else record.label
            classes.update(labelling.choices(text).present)
            if len(classes) > labelling.most_classes:
                raise _too_many(f"{where} has at least {len(classes):,}", min(classes), labelling)
        yield record


def _too_many(count: str, example: str, labelling: Labelling) -> UserError:
    return UserError(
        f"{count} classes, over the limit of {labelling.most_classes:,}. "
        f'Check that labels such as "{example}" are not file names or ids.'
    )


def renamed(rows: pa.Table, names: Mapping[str, str | None], labelling: Labelling) -> pa.Table:
    if not names:
        return rows
    return rows.set_column(
        rows.schema.get_field_index("label"), "label", labelling.renamed(rows["label"], names)
    )


def separated(records: pa.Table, separator: str) -> pa.Table:
    """Rewrites labels that have the user's separator between them."""
    return with_column(records, "label", pc.replace_substring(records["label"], separator, SEPARATOR))


def with_blanks_as(records: pa.Table, label: str | None) -> pa.Table:
    return with_column(records, "label", records["label"].fill_null(label)) if label else records


def class_names(
    records: pa.Table, settings: FilesSettings, setting: str, labelling: Labelling
) -> dict[str, str]:
    """Returns the name in `classes` for each numeric label."""
    labels, names = classes_of(records, setting, labelling), settings.classes
    numbers = [_number(label, setting) for label in labels]
    first = _first_id(numbers, len(names), setting) if settings.first_id is None else settings.first_id
    if strays := [number for number in numbers if not 0 <= number - first < len(names)]:
        raise UserError(
            f"{setting}.classes names the labels {first} to {first + len(names) - 1}, but there is also a "
            f"label {strays[0]}. Add its name, or correct {setting}.first_id."
        )
    return {label: names[number - first] for label, number in zip(labels, numbers, strict=True)}


def _number(label: str, setting: str) -> int:
    whole, _, fraction = label.partition(".")
    if not whole.removeprefix("-").isdecimal() or fraction.strip("0"):
        raise UserError(
            f'{setting}.classes names numeric labels, but "{label}" is no number. Leave `classes` out.'
        )
    return int(whole)


def _first_id(numbers: list[int], classes: int, setting: str) -> int:
    if 0 in numbers or not numbers:
        return 0
    if max(numbers) >= classes:
        return 1
    raise UserError(
        f"The labels run from {min(numbers)} to {max(numbers)}, so the {classes} names in {setting}.classes "
        f"could count from 0 or from 1. Set {setting}.first_id."
    )


def without_unlabelled(records: pa.Table, where: str) -> tuple[pa.Table, list[str]]:
    """For formats in which a picture without a label is no mistake. Returns a note too."""
    missing = pc.match_substring(pc.field("error"), "does not exist")
    kept = records.filter(pc.field("label").is_valid() | ~missing)
    dropped = len(records) - len(kept)
    return kept, [f"Left out {counted(dropped, 'picture')} without a label in {where}."] if dropped else []


def with_blanks_rejected(records: pa.Table) -> pa.Table:
    reasons = pc.if_else(records["label"].is_null(), NO_LABEL, None)
    return with_column(records, "error", pc.coalesce(records["error"], reasons))


def with_test_split(records: pa.Table) -> pa.Table:
    """Makes the second of two given splits the test split. Training alone is the same as none given."""
    given = set(pc.unique(records["split"].filter(pc.is_null(records["error"]))).drop_null().to_pylist())
    if given == {"train"}:
        return with_column(records, "split", pa.nulls(len(records)))
    if given == {"train", "validation"}:
        return with_column(records, "split", pc.replace_substring(records["split"], "validation", "test"))
    return records
