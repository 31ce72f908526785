"""What a search records about pairs of pictures, and which of those pairs are relatives."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SCHEMA = pa.schema(
    [
        ("sha1", pa.string()),
        ("signature", pa.binary()),
        ("alike", pa.list_(pa.struct([("sha1", pa.string()), ("likeness", pa.float32())]))),
    ]
)
"""Has a row for each picture that was searched, with those that it resembles among the earlier rows."""

LOOKALIKE, RELATED, _RELATED_IN_A_CROWD = 0.3, 0.7, 0.99
_LOOKALIKES_OF_A_CROWD = 3


class Links(NamedTuple):
    pictures: int
    pairs: np.ndarray
    """Has rows of the searched pictures."""
    likeness: np.ndarray

    @classmethod
    def of(cls, searched: pa.Table) -> Self:
        alike = searched["alike"].combine_chunks()
        sha1s, likeness = alike.flatten().flatten()
        pairs = np.c_[pc.index_in(sha1s, searched["sha1"]), alike.value_parent_indices()]
        return cls(len(searched), pairs.astype(np.int64), likeness.to_numpy())

    def related(self) -> np.ndarray:
        """Returns the pairs that show one scene.

        A photo matches its relatives, and hardly resembles anything else. Solar cells, digits and forms
        resemble each other by every degree, so some match by chance. Such a crowd is known by the pictures
        around it that half match, and within it only a perfect match counts.
        """
        groups = components(self.pictures, self.pairs[self.likeness >= RELATED])
        ends = groups[self.pairs]
        neighbours = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]]), axis=0)
        lookalikes, sizes = (
            np.bincount(each, minlength=self.pictures) for each in (neighbours.ravel(), groups)
        )
        is_crowd = lookalikes >= np.maximum(_LOOKALIKES_OF_A_CROWD, sizes / 2)
        return self.pairs[self.likeness >= np.where(is_crowd[ends[:, 0]], _RELATED_IN_A_CROWD, RELATED)]


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that a chain of pairs leads to."""
    if not len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
        return np.arange(count)  # Without the fifth of a second that importing SciPy takes.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]
