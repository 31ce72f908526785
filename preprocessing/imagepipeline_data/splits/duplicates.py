"""Finds resized, re-encoded and lightly edited copies from their fingerprints, in about linear time.

Pictures are sorted by the signs of random projections, several times over, and only those that land
side by side are compared. Copies share nearly all their signs, so some round puts them together.
"""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from imagepipeline_data.images.fingerprint import SIDE
from imagepipeline_data.progress import activity
from imagepipeline_data.relatives.links import components
from imagepipeline_data.splits.fingerprints import Fingerprints

_ROUNDS, _SIGNS, _NEIGHBOURS = 24, 40, 3
_BLOCK = 4096

# Correlations ignore a change of exposure or contrast. Edges tell apart two scenes with one layout.
_MIN_LAYOUT, _MIN_EDGES = 0.88, 0.85
_MAX_CHROMA_SHIFT = 10.0
# Logos, glyphs and scans of forms resemble each other without being copies. So a picture with a crowd of
# lookalikes needs a closer match. One in a long chain of matches, or mostly of background, must be equal but
# for compression noise.
_MOST_LOOKALIKES, _MOST_EDITED_COPIES, _MIN_EDGES_IN_A_CROWD = 4, 12, 0.97
_BACKGROUND_SHARE, _MIN_EDGES_OF_EQUALS, _MAX_DIFFERENCE_OF_EQUALS = 0.5, 0.99, 8


def near_pairs(fingerprints: Fingerprints, first_new: int = 0) -> np.ndarray:
    """Pairs of rows that show the same picture, earlier row first. The later row is `first_new` or after."""
    count = len(fingerprints)
    if count <= max(first_new, 1):
        return np.empty((0, 2), np.int64)
    with activity(f"searching {count} pictures for near-duplicates"):
        pairs = np.stack(np.divmod(_candidates(fingerprints, first_new), count), axis=1)
        paired = np.unique(pairs)
        matrix = fingerprints.take(paired).matrix()
        verdicts = [_compare(*matrix[paired.searchsorted(pairs[rows].T)]) for rows in _blocks(len(pairs))]
    alike, close, equal = np.concatenate([np.empty((3, 0), bool), *verdicts], axis=1)
    is_crowded = np.bincount(pairs[~(alike | equal)].ravel(), minlength=count) > _MOST_LOOKALIKES
    chains = components(count, pairs[alike])
    in_long_chain = (np.bincount(chains) > _MOST_EDITED_COPIES + 1)[chains[pairs[:, 0]]]
    return pairs[equal | (alike & ~in_long_chain & (close | ~is_crowded[pairs].any(axis=1)))]


def near_any(fingerprints: Fingerprints, others: Fingerprints) -> np.ndarray:
    """For each fingerprint, whether one of `others` shows the same picture."""
    if not (fingerprints and others):
        return np.zeros(len(fingerprints), bool)
    found = np.isin(_digests(fingerprints), _digests(others))  # Blanks correlate with nothing, but are equal.
    pairs = near_pairs(others + fingerprints, first_new=len(others))
    found[pairs[pairs[:, 0] < len(others), 1] - len(others)] = True
    return found


def _digests(fingerprints: Fingerprints) -> np.ndarray:
    digests = np.empty(len(fingerprints), np.int64)
    for positions, matrix in fingerprints.blocks():
        digests[positions] = [hash(row) for row in matrix.view(f"V{matrix.shape[1]}").ravel().tolist()]
    return digests


@threadpool_limits.wrap(1, "blas")  # The products are small, and BLAS's threads spin between them.
def _candidates(fingerprints: Fingerprints, first_new: int) -> np.ndarray:
    """Pairs worth a close look, each as `earlier * count + later`."""
    count, half = len(fingerprints), SIDE // 2
    sketches = np.empty((count, half * half), np.float32)
    for rows, matrix in fingerprints.blocks():
        grids = _brightness(matrix)
        lines = grids[:, ::2] + grids[:, 1::2]
        sketches[rows] = _unit(lines[:, :, ::2] + lines[:, :, 1::2])
    random, found = np.random.RandomState(0), np.empty(0, np.int64)  # RandomState's stream never changes.
    for _ in range(_ROUNDS):
        order = _by_signs(sketches, random)
        is_new, close = order >= first_new, [found]
        for gap in range(1, _NEIGHBOURS + 1):
            places = np.flatnonzero(is_new[:-gap] | is_new[gap:])
            for some in (places[rows] for rows in _blocks(len(places))):
                earlier, later = (pick(order[some], order[some + gap]) for pick in (np.minimum, np.maximum))
                is_close = (
                    np.einsum("ij,ij->i", sketches.take(earlier, 0), sketches.take(later, 0)) >= _MIN_LAYOUT
                )
                close.append((earlier * count + later)[is_close])
        found = np.unique(np.concatenate(close))
    return found


def _by_signs(sketches: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Orders the rows by the signs of new random projections, and those with the same signs at random."""
    planes = random.standard_normal((sketches.shape[1], _SIGNS)).astype(np.float32)
    packed = np.zeros((len(sketches), 8), np.uint8)
    for rows in _blocks(len(sketches)):
        signs = np.packbits(sketches[rows] @ planes > 0, bitorder="little")
        packed[rows, : _SIGNS // 8] = signs.reshape(-1, _SIGNS // 8)
    codes, draws = packed.view("<i8").ravel(), random.random_sample(len(sketches))
    order = np.argsort(codes)  # Ten times as fast as sorting all the rows by two keys.
    repeats = np.diff(codes[order]) == 0
    is_tied = np.r_[repeats, False] | np.r_[False, repeats]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((draws[tied], codes[tied]))]
    return order


def _compare(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Three rows of flags: whether each pair is alike, close enough for a crowd, and equal."""
    one, other = _brightness(first), _brightness(second)
    difference = np.abs(first.astype(np.int16) - second)
    edges = np.einsum("ij,ij->i", _unit(_edges(one)), _unit(_edges(other)))
    alike = (edges >= _MIN_EDGES) & (difference[:, SIDE**2 :].mean(axis=1) <= _MAX_CHROMA_SHIFT)
    equal = (edges >= _MIN_EDGES_OF_EQUALS) & (difference.max(axis=1) <= _MAX_DIFFERENCE_OF_EQUALS)
    alike &= ~(_is_mostly_background(one) & _is_mostly_background(other))
    return np.stack([alike, edges >= _MIN_EDGES_IN_A_CROWD, equal])


def _brightness(fingerprints: np.ndarray) -> np.ndarray:
    return fingerprints[:, : SIDE**2].reshape(-1, SIDE, SIDE).astype(np.float32)


def _edges(grids: np.ndarray) -> np.ndarray:
    return np.concatenate([np.diff(grids, axis=axis).reshape(len(grids), -1) for axis in (1, 2)], axis=1)


def _is_mostly_background(grids: np.ndarray) -> np.ndarray:
    return (np.abs(_edges(grids)) <= 1).mean(axis=1) >= _BACKGROUND_SHARE


def _unit(values: np.ndarray) -> np.ndarray:
    """Rows whose dot products are correlations. A blank row correlates with nothing."""
    centred = values.reshape(len(values), -1)
    centred = centred - centred.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))
