"""Decides which pictures train, validate and are held out, and how much each counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.spec.train import TrainSettings
from imagepipeline.tasks import SINGLE_LABEL
from imagepipeline.tasks.learning import Learning
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError

_COLUMNS = ("sha1", "split", "label", "class_index", "weight", "duplicate_group", "shard", "offset", "length")
_LEAST_OF_A_CLASS = 10


@dataclass(frozen=True)
class Examples:
    rows: pa.Table
    """The rows are the manifest's, in the order of the shards."""
    labels: np.ndarray
    """The task's targets."""
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        rows: pa.Table,
        balance_classes: float,
        learning: Learning = SINGLE_LABEL.learning,
        classes: Sequence[str] = (),
    ) -> Examples:
        targets = learning.targets(rows, classes)
        of_pictures = rows["weight"].fill_null(1).to_numpy().astype(np.float64)
        return cls(rows.combine_chunks(), targets, learning.weights(targets, of_pictures, balance_classes))

    @property
    def strata(self) -> np.ndarray:
        """One class for each picture, by which to draw a sample that has some of every class."""
        return self.rows["class_index"].to_numpy()

    def __len__(self) -> int:
        return len(self.labels)

    def first(self, count: int) -> Examples:
        """Returns the first examples, which are a random sample because shards are shuffled."""
        return Examples(self.rows[:count], self.labels[:count], self.weights[:count])

    def take(self, positions: np.ndarray) -> Examples:
        return Examples(self.rows.take(positions), self.labels[positions], self.weights[positions])


@dataclass(frozen=True)
class Splits:
    train: Examples
    validation: Examples
    """Validation picks the checkpoint and calibrates."""
    both: Examples
    """Train and then validation, with the classes balanced over the two."""
    held_out: Examples
    """Cross-validation scores a fold on these. Otherwise there are none."""
    sha1s: pa.ChunkedArray
    """Lists the pictures of all of these, in an order that is the same for every fold."""
    is_sample: bool
    """Whether `train.max_pictures` has left out training pictures."""


def training_splits(
    dataset: Dataset, train: TrainSettings, fold: int | None, learning: Learning = SINGLE_LABEL.learning
) -> Splits:
    """Divides the dataset's train and validation pictures. Training never reads the test split."""
    rows = pa.concat_tables(
        _sample(dataset.split(name, _COLUMNS), train.max_pictures) for name in ("train", "validation")
    )
    trains = pc.equal(rows["split"], "train").to_numpy()
    held_out = np.zeros(len(rows), bool)
    if fold is not None and train.folds:
        folds = assign_folds(rows, train.folds, train.seed)
        if (distinct := len(np.unique(folds))) < train.folds:
            raise UserError(
                f"train.folds is {train.folds}, but train and validation hold only {distinct} distinct "
                "pictures or groups. Use fewer folds."
            )
        held_out = folds == fold
    rows, count = rows.drop_columns("split").combine_chunks(), int((trains & ~held_out).sum())
    both = rows.filter(~held_out) if held_out.any() else rows
    sets = [
        Examples.of(part, train.balance_classes, learning, dataset.classes)
        for part in (both[:count], both[count:], both, rows.filter(held_out))  # Slices take no memory.
    ]
    if not sets[0].weights.any():
        raise UserError("No training picture has a weight above 0. Check the source's weight column.")
    is_sample = bool(train.max_pictures) and trains.sum() < len(dataset.split("train", ["sha1"]))
    return Splits(sets[0], sets[1], sets[2], sets[3], rows["sha1"], is_sample)


def _sample(rows: pa.Table, count: int | None) -> pa.Table:
    """Returns that many rows, with the classes in proportion and at least one of each.

    They go by hash, so a sample holds every smaller one, and is the same at every image size.
    """
    if count is None or len(rows) <= count:
        return rows
    order = pc.sort_indices(rows, [("class_index", "ascending"), ("sha1", "ascending")]).to_numpy()
    labels = rows["class_index"].to_numpy()[order]
    sizes = np.bincount(labels)
    shares = (np.arange(len(rows)) - (sizes.cumsum() - sizes)[labels]) / sizes[labels]
    return rows.take(np.sort(order[np.argsort(shares, kind="stable")[: max(count, np.count_nonzero(sizes))]]))


def sample_of(labels: np.ndarray, count: int, *, evenly: bool) -> np.ndarray:
    """Returns the positions of about `count` examples, among them the first few of every class."""
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    shares = count / np.count_nonzero(sizes) if evenly else (sizes * count / len(labels))[labels[order]]
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[place_in_class < np.maximum(shares, _LEAST_OF_A_CLASS)])


def assign_folds(rows: pa.Table, folds: int, seed: int) -> np.ndarray:
    """Returns each row's fold. Folds are stratified by class, and a duplicate group stays in one."""
    names = pc.coalesce(rows["duplicate_group"], rows["sha1"]).combine_chunks()
    groups = names.dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(groups, return_index=True)
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    by_class = np.lexsort((shuffled, rows["class_index"].to_numpy()[firsts]))
    return (np.argsort(by_class) % folds)[groups]
