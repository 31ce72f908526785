"""Ties pictures together, past ones included: as copies, as views of one scene, or by the user's groups."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.relatives.links import components
from imagepipeline_data.splits.duplicates import as_matrix, near_pairs
from imagepipeline_data.splits.scenes import classes_in, find_scenes, pairs_within


@dataclass(frozen=True)
class Groups:
    """A node is a distinct `sha1`: the ledger's in their order, and then the new ones."""

    sha1s: pa.Array
    node: np.ndarray
    """The node of each picture."""
    copy_of: np.ndarray
    """For each node, the first node that shows the same picture."""
    group_of: np.ndarray
    """For each node, the first node that must share its split."""
    new_pairs: np.ndarray
    """The near-duplicates that the ledger does not know yet, earlier node first."""
    is_crowded: np.ndarray
    """For each picture, whether it shows a scene that too much of its class shows to be one group."""


def find_groups(
    pictures: pa.Table, ledger: pa.Table, searched: pa.Table | None = None, is_exclusive: bool = True
) -> Groups:
    """Without what the ledger has `searched`, only copies and the user's groups tie pictures."""
    new = pc.unique(pictures["sha1"].filter(pc.invert(pc.is_in(pictures["sha1"], value_set=ledger["sha1"]))))
    new = new.sort()  # The order of a listing must not matter.
    sha1s = pa.concat_arrays([*ledger["sha1"].chunks, new])

    def nodes(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return pc.index_in(values, value_set=sha1s).fill_null(-1).to_numpy().astype(np.int64)

    new_pairs = np.empty((0, 2), np.int64)
    if len(new):
        known, listed = ledger["fingerprint"], pictures["fingerprint"]
        arrived = (listed[at] for at in pc.index_in(new, value_set=pictures["sha1"]).to_numpy())
        fingerprints = as_matrix(each.as_py() for each in itertools.chain(known, arrived))
        new_pairs = near_pairs(fingerprints, first_new=len(ledger))
    copies = ledger["copies"].combine_chunks()
    known_pairs = np.c_[nodes(copies.flatten()), copies.value_parent_indices().to_numpy()]
    copy_pairs = np.concatenate([known_pairs, new_pairs])

    # The ledger speaks only for pictures that are gone, so that a user can correct a group.
    gone = ledger.filter(pc.invert(pc.is_in(ledger["sha1"], value_set=pictures["sha1"])))
    members = pa.concat_tables([table.select(["sha1", "group"]) for table in (pictures, gone)]).drop_null()
    first_member = pc.index_in(members["group"], value_set=members["group"]).to_numpy()
    group_pairs = [copy_pairs, nodes(members["sha1"])[pairs_within(first_member)]]

    node, is_crowded = nodes(pictures["sha1"]), np.zeros(len(pictures), bool)
    if searched is not None:
        classes = classes_in(pictures, is_exclusive)
        scene_pairs, is_crowded = find_scenes(pictures, node, sha1s, searched, classes)
        group_pairs.append(scene_pairs)
    copy_of, group_of = (components(len(sha1s), each) for each in (copy_pairs, np.concatenate(group_pairs)))
    return Groups(sha1s, node, copy_of, group_of, new_pairs, is_crowded)


def differs_within(group: np.ndarray, value: np.ndarray) -> np.ndarray:
    """For each row, whether its group holds more than one value."""
    some_value = np.zeros(group.max(initial=0) + 1, value.dtype)
    some_value[group] = value
    return np.isin(group, group[value != some_value[group]])
