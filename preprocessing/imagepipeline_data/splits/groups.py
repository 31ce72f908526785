"""Ties pictures together, past ones included: as copies, as views of one scene, or by the user's groups."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.relatives.links import components
from imagepipeline_data.splits.duplicates import near_pairs
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.splits.ledger import Ledger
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
    arrived: np.ndarray
    """The fingerprint of each new node."""


def find_groups(
    pictures: pa.Table,
    fingerprints: Fingerprints,
    ledger: Ledger,
    find_relatives: bool = False,
    is_exclusive: bool = True,
) -> Groups:
    """Without `find_relatives`, only copies and the user's groups tie pictures."""
    known = ledger.pictures
    new = pc.unique(pictures["sha1"].filter(pc.invert(pc.is_in(pictures["sha1"], value_set=known["sha1"]))))
    new = new.sort()  # The order of a listing must not matter.
    sha1s = pa.concat_arrays([*known["sha1"].chunks, new])

    def nodes(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        if not len(values):  # Arrow would still hash all the others.
            return np.empty(0, np.int64)
        return pc.index_in(values, value_set=sha1s).fill_null(-1).to_numpy().astype(np.int64)

    node = nodes(pictures["sha1"])
    rows = np.flatnonzero(node >= len(known))
    arrived = fingerprints.take(rows[np.unique(node[rows], return_index=True)[1]]).matrix()
    new_pairs = near_pairs(ledger.fingerprints + Fingerprints.of(arrived), first_new=len(known))
    copies = known["copies"].combine_chunks()
    known_pairs = np.c_[nodes(copies.flatten()), copies.value_parent_indices().to_numpy()]
    copy_pairs = np.concatenate([known_pairs, new_pairs])

    # The ledger speaks only for pictures that are gone, so that a user can correct a group.
    gone = known.filter(np.bincount(node, minlength=len(known))[: len(known)] == 0)
    members = pa.concat_tables([table.select(["sha1", "group"]) for table in (pictures, gone)]).drop_null()
    first_member = pc.index_in(members["group"], value_set=members["group"]).to_numpy()
    group_pairs = [copy_pairs, nodes(members["sha1"])[pairs_within(first_member)]]

    is_crowded = np.zeros(len(pictures), bool)
    if find_relatives:
        classes = classes_in(pictures, is_exclusive)
        scene_pairs, is_crowded = find_scenes(pictures, node, sha1s, ledger.searched, classes)
        group_pairs.append(scene_pairs)
    copy_of, group_of = (components(len(sha1s), each) for each in (copy_pairs, np.concatenate(group_pairs)))
    return Groups(sha1s, node, copy_of, group_of, new_pairs, is_crowded, arrived)


def differs_within(group: np.ndarray, value: np.ndarray) -> np.ndarray:
    """For each row, whether its group holds more than one value."""
    some_value = np.zeros(group.max(initial=0) + 1, value.dtype)
    some_value[group] = value
    return np.isin(group, group[value != some_value[group]])
