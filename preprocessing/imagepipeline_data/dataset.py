"""A stored dataset: its manifest, its rejects and its shards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document, StoredTable, read_table
from imagepipeline_data.storage.outputs import Output

SPLITS = ("train", "validation", "test")
MANIFEST, REJECTED, CONFLICTS = "manifest.parquet", "rejected.parquet", "conflicts.parquet"

MANIFEST_SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("label", pa.string()),
        ("split", pa.string()),
        ("class_index", pa.int32()),  # Of several labels the rarest. Without any, one past the last class.
        ("sha1", pa.string()),
        ("fingerprint", pa.binary()),
        ("duplicate_group", pa.string()),  # Shared by copies, relatives and members of a user's group.
        ("unscored", pa.string()),  # Why this validation or test picture counts for nothing, if so.
        ("weight", pa.float32()),
        ("page", pa.string()),
        ("licence", pa.string()),
        ("author", pa.string()),
        ("category_path", pa.list_(pa.string())),
        ("depth", pa.int32()),
        ("shard", pa.string()),
        ("offset", pa.int64()),  # Of the serialized Example in its shard.
        ("length", pa.int64()),
    ]
)
HELD_BACK = "held_back.parquet"
"""New pictures that the current version doubted, with what it made of them. Only if there are any."""
HELD_BACK_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("key", "label", "predicted", "sha1", "page")),
        ("novelty", pa.float32()),
    ]
)


class DatasetSummary(Document):
    images: int
    rejected: int
    classes: list[str]
    recipe: Recipe
    counts: dict[str, dict[str, int]]
    """By class, and then by split."""
    leaks: int
    """How many pictures are unscored because their group is in several splits."""
    notes: list[str]
    corrected: int = 0
    """How many of its files format 1 had decoded wrongly. What it built from them must not be reused."""
    held_back: dict[str, int] = Field(default_factory=dict)
    """By label."""


@dataclass(frozen=True)
class Dataset:
    folder: Location
    summary: DatasetSummary

    @classmethod
    def open(cls, folder: Location) -> Dataset:
        return cls(folder, Output.open(folder).summary_as(DatasetSummary))

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def classes(self) -> list[str]:
        return self.summary.classes

    @property
    def recipe(self) -> Recipe:
        return self.summary.recipe

    def manifest(self, columns: Sequence[str] | None = None, chosen: np.ndarray | None = None) -> pa.Table:
        """Every picture, or those whose flag in `chosen` is set, in the order of the shards."""
        return read_table(self.folder / MANIFEST, columns, chosen)

    def split(self, name: str, columns: Sequence[str]) -> pa.Table:
        """The pictures of one split that count."""
        rows = (stored := StoredTable.open(self.folder / MANIFEST)).read(["split", "unscored"])
        counted = pc.and_(pc.equal(rows["split"], name), pc.is_null(rows["unscored"]))
        return stored.read(columns, np.asarray(counted)).select(columns)

    def once_each(self, rows: pa.Table) -> pa.Table:
        """Gives rows of its pictures their `label`, by `sha1`, and keeps one for each group and label."""
        known = self.manifest(["sha1", "label", "duplicate_group"])
        known = known.take(pc.index_in(rows["sha1"], known["sha1"]))
        for name in ("label", "duplicate_group"):
            rows = rows.append_column(name, known[name])
        return one_per_group(rows)

    def conflicts(self) -> list[str]:
        """The keys of pictures that have a copy with another label."""
        return read_table(self.folder / CONFLICTS)["key"].to_pylist()

    def held_back(self) -> pa.Table:
        return (
            read_table(self.folder / HELD_BACK) if self.summary.held_back else HELD_BACK_SCHEMA.empty_table()
        )

    def rejected(self) -> pa.Table:
        """The pictures that were left out, with `key` and `reason`."""
        return read_table(self.folder / REJECTED)


def first_of_each(rows: pa.Table, column: str) -> pa.Table:
    """Returns the first row for each value of the column, in their order."""
    return rows.take(pc.index_in(pc.unique(rows[column]), rows[column]))


def one_per_group(rows: pa.Table) -> pa.Table:
    """Returns the first row for each `duplicate_group` and `label`, since relatives count once in a score."""
    both = pc.binary_join_element_wise(rows["duplicate_group"], rows["label"], " ")
    return rows.take(pc.index_in(pc.unique(both), both))
