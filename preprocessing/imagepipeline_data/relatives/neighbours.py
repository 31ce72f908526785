"""Finds each signature's nearest others, in about linear time.

This is an inverted file: signatures are dealt into cells around some of their own number, and each is
compared only with those of the few cells nearest to it. A small set is one cell, and is searched exactly.
"""

import numpy as np

_CELL, _PROBED = 512, 8
_BLOCK = 1024


def nearest(signatures: np.ndarray, asked: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the nearest others for each asked row, nearest first, and their distances.

    Where there are too few others, the distance is infinite.
    """
    rows = np.zeros((len(asked), count), np.int32)
    squares = np.full((len(asked), count), np.inf, np.float32)
    for members, probing in _cells(signatures, asked):
        for block in np.split(probing, range(_BLOCK, len(probing), _BLOCK)):
            found = _squared_distances(signatures[asked[block]], signatures[members])
            found[asked[block, None] == members] = np.inf
            found = np.c_[squares[block], found]
            best = np.argpartition(found, count - 1, axis=1)[:, :count]
            known = np.take_along_axis(rows[block], np.minimum(best, count - 1), axis=1)
            rows[block] = np.where(best < count, known, members[np.maximum(best - count, 0)])
            squares[block] = np.take_along_axis(found, best, axis=1)
    order = np.lexsort((rows, squares))
    return np.take_along_axis(rows, order, axis=1), np.sqrt(np.take_along_axis(squares, order, axis=1))


def _cells(signatures: np.ndarray, asked: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each cell's rows, with the positions in `asked` of those that are to look in it."""
    if len(signatures) <= _CELL * _PROBED:
        return [(np.arange(len(signatures)), np.arange(len(asked)))]
    random = np.random.RandomState(0)
    sample = signatures[random.permutation(len(signatures))[: len(signatures) // 16]]
    centres = sample[: len(signatures) // _CELL].astype(np.float32)
    for _ in range(3):  # A few steps of k-means make the cells far more even.
        closest = _closest(sample, centres, 1)[:, 0]
        centres = np.stack([sample[closest == cell].mean(axis=0) for cell in np.unique(closest)]).round()
    home, probed = _closest(signatures, centres, 1), _closest(signatures[asked], centres, _PROBED)
    cells = zip(_rows_by_cell(home, len(centres)), _rows_by_cell(probed, len(centres)), strict=True)
    return [(members, probing) for members, probing in cells if len(members) and len(probing)]


def _rows_by_cell(cells: np.ndarray, count: int) -> list[np.ndarray]:
    """Returns for each of `count` cells the rows of the matrix that name it."""
    rows = np.argsort(cells, axis=None, kind="stable") // cells.shape[1]
    return np.split(rows, np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])


def _closest(signatures: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    blocks = np.split(signatures, range(_BLOCK, len(signatures), _BLOCK))
    count = min(count, len(centres))
    return np.concatenate(
        [np.argpartition(_squared_distances(each, centres), count - 1)[:, :count].copy() for each in blocks]
    )


def _squared_distances(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The values are small whole numbers, so the result is exact on every machine."""
    ones, others = ones.astype(np.float32), others.astype(np.float32)
    return np.square(ones).sum(axis=1)[:, None] + np.square(others).sum(axis=1) - 2 * ones @ others.T
