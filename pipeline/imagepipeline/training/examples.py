"""Which pictures train, validate and are held out, and how much each counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.spec.train import TrainSettings
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError

_COLUMNS = ("sha1", "split", "class_index", "weight", "duplicate_group", "shard", "offset", "length")


@dataclass(frozen=True)
class Examples:
    rows: pa.Table
    """Rows of the manifest, in the order of the shards."""
    labels: np.ndarray
    weights: np.ndarray
    """They average 1."""

    @classmethod
    def of(cls, rows: pa.Table, balance_classes: float) -> Examples:
        labels = rows["class_index"].to_numpy()
        weights = rows["weight"].fill_null(1).to_numpy().astype(np.float64)
        weights /= np.bincount(labels)[labels] ** balance_classes
        if weights.any():
            weights /= weights.mean()
        return cls(rows.combine_chunks(), labels, weights.astype(np.float32))

    def __len__(self) -> int:
        return len(self.labels)

    def first(self, count: int) -> Examples:
        """A fair sample, since shards are shuffled."""
        return Examples(self.rows[:count], self.labels[:count], self.weights[:count])


@dataclass(frozen=True)
class Division:
    train: Examples
    validation: Examples
    """Picks the checkpoint and calibrates."""
    held_out: Examples
    """One fold, which does neither. Empty outside cross-validation."""
    sha1s: pa.ChunkedArray
    """Of all three, in an order that is the same for every fold."""


def divide(dataset: Dataset, train: TrainSettings, fold: int | None) -> Division:
    """The test split is no part of any division."""
    rows = pa.concat_tables([dataset.split(name, _COLUMNS) for name in ("train", "validation")])
    trains = pc.equal(rows["split"], "train").to_numpy()
    held_out = np.zeros(len(rows), bool)
    if fold is not None and train.folds:
        held_out = deal_folds(rows, train.folds, train.seed) == fold
    rows = rows.drop_columns(["split", "duplicate_group"])
    parts = [
        Examples.of(rows.filter(chosen), train.balance_classes)
        for chosen in (trains & ~held_out, ~trains & ~held_out, held_out)
    ]
    if not parts[0].weights.any():
        raise UserError("No training picture has a weight above 0. Check the source's weight column.")
    return Division(parts[0], parts[1], parts[2], rows["sha1"])


def deal_folds(rows: pa.Table, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Duplicate groups are dealt whole, class after class, like cards."""
    names = pc.coalesce(rows["duplicate_group"], rows["sha1"]).combine_chunks()
    groups = names.dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(groups, return_index=True)
    if len(firsts) < folds:
        raise UserError(
            f"train.folds is {folds}, but train and validation hold only {len(firsts)} distinct pictures "
            "or groups. Use fewer folds."
        )
    luck = np.random.default_rng(seed).permutation(len(firsts))
    deck = np.lexsort((luck, rows["class_index"].to_numpy()[firsts]))
    return (np.argsort(deck) % folds)[groups]
