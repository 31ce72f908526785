"""Parquet from Hugging Face, whose metadata names the classes and whose file names give the splits."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columnar import Table
from imagepipeline_data.sources.columns import Names, Remarks, column_among
from imagepipeline_data.sources.files import SourceFile
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.labels import renamed, without_unlabelled
from imagepipeline_data.sources.listing import with_column
from imagepipeline_data.sources.settings import TableSettings
from imagepipeline_data.sources.words import label_from, split_of_path


def class_labels(table: Table) -> dict[str | None, list[str]]:
    """The class names of each column that is a `ClassLabel`, or a list of them."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(table.metadata[b"huggingface"])["info"]["features"]
        features = {
            column: each.get("feature", each) if isinstance(each, dict) else each[0]
            for column, each in features.items()
        }
        return {
            column: [label_from(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def with_label_among(
    wanted: Names, table: Table, classes: dict[str | None, list[str]], remarks: Remarks
) -> Names:
    """A `ClassLabel` is the label whatever it is called."""
    if not classes or "label" in remarks.named or column_among(table.names, wanted.get("label", table.names)):
        return wanted
    if len(classes) > 1:
        ways = "".join(f'\n  To learn "{name}": {remarks.setting}.label: {name}' for name in classes)
        raise UserError(f"The table has several columns of classes.{ways}")
    return {**wanted, "label": list(filter(None, classes))}


def as_hugging_face_means(
    records: pa.Table,
    names: list[str],
    file: SourceFile,
    settings: TableSettings,
    remarks: Remarks,
    labelling: Labelling,
) -> pa.Table:
    labels = pc.if_else(pc.equal(records["label"], "-1"), None, records["label"])
    records, notes = without_unlabelled(with_column(records, "label", labels), file.name)
    remarks.notes.update(notes)
    if not settings.classes:
        records = renamed(records, {str(number): name for number, name in enumerate(names)}, labelling)
        remarks.notes.add("The class names are those in the Parquet files' metadata.")
    if not file.split and settings.columns.split is not False and (split := split_of_path(file.name)):
        records = with_column(records, "split", pc.fill_null(records["split"], split))
        remarks.notes.add(
            f"The files' names give the splits. To pool them, set {remarks.setting}.split to false."
        )
    return records
