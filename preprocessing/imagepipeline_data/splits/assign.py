"""Gives each picture a split that it keeps for ever, and says which pictures must not be scored.

A picture takes its split from the first of these that has one for it:

1. The user. If they gave training pictures and no validation ones, validation is carved out of the
   training pictures by the steps below, and none of those can end up in test.
2. The ledger, which remembers every picture that this model has seen, or that was picked for it.
3. Its group: its relatives and the members of a user's group, those that have left the source included. Of
   several splits the earliest wins, so a copy of a training picture trains. A new group whose copies
   disagree about their label trains too, since it could never be scored.
4. A hash of its group, which gives 70% to train and 15% each to validation and test. A small class that is
   left short in a split then gets some of its new groups moved there.

Steps 1 and 2 can still spread a group over splits, as when a new picture links two old ones. Nothing moves
then: the group's validation and test pictures stay, unscored. Within the test split a group counts once for
each label that it has, so only its earliest picture with that label is scored.

The code works on arrays with an element for each picture, in which splits are small integers. A picture
counts for each class that it has.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.cache import crc32s
from imagepipeline_data.dataset import SPLITS
from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.sources.labelling import ONE_LABEL, Labelling
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.splits.groups import Groups, differs_within, find_groups
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Store

TRAIN, VALIDATION, TEST, UNDECIDED = range(4)
_SHARES = np.array([0.70, 0.15, 0.15])
_LARGE_CLASS = 100
"""A class is owed its share of no more than this many pictures. Beyond that, the hash deals fairly enough."""
LEAK = "a copy or another member of its group is in another split"
CONFLICT = "a copy has another label"
REPEAT = "another member of its group is scored in its place"


@dataclass(frozen=True)
class Assignment:
    pictures: pa.Table
    """The given pictures without the classes that go, and with `split`, `duplicate_group` and `unscored`."""
    classes: tuple[str, ...]
    too_small: tuple[str, ...]
    """The classes that cannot fill their splits yet."""
    untrained: tuple[str, ...]
    """Those of them that the user put only in validation or test."""
    untested: tuple[str, ...]
    """Those of them that are large enough, but have no picture that may go to test. Picked ones may not."""
    conflicts: pa.Array
    """The keys of pictures that have a copy with another label."""
    crowded: int
    """How many pictures show a scene that fills most of their class, and so were not kept together."""


class _Membership(NamedTuple):
    """Has an element for each class of each picture."""

    picture: np.ndarray
    label: np.ndarray
    classes: int

    def among(self, chosen: np.ndarray) -> np.ndarray:
        """Returns how many of the chosen pictures each class has."""
        return np.bincount(self.label[chosen[self.picture]], minlength=self.classes)

    def of(self, chosen: np.ndarray) -> "_Membership":
        return _Membership(self.picture[chosen[self.picture]], self.label[chosen[self.picture]], self.classes)

    def sizes(self, split: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Returns how many pictures that count each class has in each split."""
        return np.column_stack([self.among(counts & (split == each)) for each in (TRAIN, VALIDATION, TEST)])


def assign_splits(
    store: Store,
    name: str,
    pictures: pa.Table,
    first_classes: Sequence[str] = (),
    labelling: Labelling = ONE_LABEL,
    find_relatives: bool = False,
    are_all_picked: bool = False,
    fingerprints: Fingerprints | None = None,
) -> Assignment:
    """Takes `key`, `label`, `sha1`, `group` and the user's `split`, and extends the ledger.

    Unless the pictures' `fingerprints` are given, they are in a column `fingerprint`.
    `first_classes` keep their order, ahead of all others. To find relatives, the pictures need `taken`, and
    must have been through `search_for_relatives`. If they `are_all_picked`, no split can be filled from
    another, so a class needs only a training picture, and the gate asks for the test pictures.
    """
    if fingerprints is None:
        fingerprints = Fingerprints.of(pictures["fingerprint"])
    while True:
        ledger = Ledger.read(store, name)
        groups = find_groups(pictures, fingerprints, ledger, find_relatives, labelling.is_exclusive)
        assignment, arrivals = _decide(pictures, groups, ledger, first_classes, labelling, are_all_picked)
        if are_all_picked and assignment.too_small:  # Leaving them out would flatter the test score.
            raise UserError(
                f"{some_of(assignment.too_small)}: there are labels to test on, but none to train on. Label "
                f"a round of `imagepipeline pick {name} POOL --classes`, with descriptions for the names "
                "that matched nothing, or add such pictures with source.corrections."
            )
        if len(assignment.classes) < 2:
            raise UserError(_too_few_classes(name, assignment))
        if not are_all_picked:  # First, or the ledger would hold the user to these splits.
            _check_filled(assignment.pictures, is_new=not ledger.classes)
        if ledger.append(arrivals, assignment.classes):
            return assignment


def reserve(
    store: Store, name: str, fingerprints: Mapping[str, bytes], split: str, groups_of: Mapping[str, str] = {}
) -> None:
    """Binds pictures that have no label yet to a split, by `sha1`. One that the ledger has keeps its own."""
    count = len(fingerprints)
    pictures = pa.table(
        {
            "sha1": list(fingerprints),
            "split": pa.repeat(split, count),
            "group": pa.array(map(groups_of.get, fingerprints), pa.string()),
        }
    )
    while True:
        ledger = Ledger.read(store, name)
        groups = find_groups(pictures, Fingerprints.of(list(fingerprints.values())), ledger)
        arrivals = _arrivals(pictures, groups, np.ones(count, bool), len(ledger.pictures))
        if ledger.append(arrivals, ledger.classes, are_picked=True):
            return


def _decide(
    pictures: pa.Table,
    groups: Groups,
    ledger: Ledger,
    first_classes: Sequence[str],
    labelling: Labelling,
    are_all_picked: bool,
) -> tuple[Assignment, pa.Table]:
    """Returns the assignment, and the rows that the ledger gains by it."""
    rows, names = labelling.members(pictures["label"])
    labels = pc.unique(names).sort()
    members = _Membership(rows, pc.index_in(names, labels).to_numpy(), len(labels))
    given, texts = _codes(pictures["split"]), pc.index_in(pictures["label"], pictures["label"]).to_numpy()
    conflicted, group = differs_within(groups.copy_of[groups.node], texts), groups.group_of[groups.node]
    is_repeat = _are_repeats(group * len(texts) + texts, groups.node)
    past = _codes(ledger.pictures["split"])
    split, counts = _choose_splits(groups, past, given, members.of(~is_repeat), conflicted)
    why_unscored = np.select([~counts & conflicted, ~counts, is_repeat & (split == TEST)], [0, 1, 2], 3)

    is_known = np.asarray(pc.is_in(labels, pa.array(ledger.classes, pa.string())))
    stays = _classes_that_stay(members, split, counts, (given != UNDECIDED) | are_all_picked, is_known)
    too_small = tuple(labels.filter(~stays).to_pylist())
    present = set(labels.filter(stays).to_pylist())
    in_order = dict.fromkeys([*first_classes, *ledger.classes, *_in_order(present)])
    decided = (
        renamed(pictures, dict.fromkeys(too_small), labelling)
        .drop_columns("split")
        .append_column("split", pa.array(SPLITS).take(split))
        .append_column("duplicate_group", groups.sha1s.take(group))
        .append_column("unscored", pa.array([CONFLICT, LEAK, REPEAT, None]).take(why_unscored))
    )
    kept = np.asarray(decided["label"].is_valid())
    may_train = members.among(np.isin(given, (TRAIN, UNDECIDED))) > 0
    assignment = Assignment(
        pictures=decided if kept.all() else decided.filter(kept),
        classes=tuple(each for each in in_order if each in present),
        too_small=too_small,
        untrained=tuple(labels.filter(~stays & ~may_train).to_pylist()),
        untested=tuple(labels.filter(~stays & _lacks_only_test(members, group, split)).to_pylist()),
        conflicts=pictures["key"].filter(conflicted & kept).combine_chunks(),
        crowded=int(groups.is_crowded[kept].sum()),
    )
    return assignment, _arrivals(decided, groups, kept, len(ledger.pictures))


def _choose_splits(
    groups: Groups, past: np.ndarray, given: np.ndarray, members: _Membership, conflicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each picture's split, and whether it counts there. `past` has the split of each ledger row."""
    group = groups.group_of[groups.node]

    # Steps 1 and 2. A node beyond the ledger's rows is a new picture.
    carved = (given == TRAIN) & (VALIDATION not in given)
    remembered = np.append(past, UNDECIDED)[np.minimum(groups.node, len(past))]
    split = np.where((given == UNDECIDED) | carved, remembered, given)
    split[carved & (split == TEST)] = TRAIN

    # The ledger speaks for a picture only once it is gone: the user may have moved one that is still here.
    is_gone = np.ones(len(past), bool)
    is_gone[groups.node[groups.node < len(past)]] = False
    with_gone = np.r_[group, groups.group_of[: len(past)][is_gone]]

    # Step 3. The codes are ordered so that the minimum is the earliest split.
    of_group = np.full(len(groups.sha1s), UNDECIDED)
    np.minimum.at(of_group, with_gone, np.r_[split, past[is_gone]])
    of_group[np.intersect1d(group[conflicted], np.flatnonzero(of_group == UNDECIDED))] = TRAIN
    split = np.where(split == UNDECIDED, of_group[group], split)
    split[carved & (split == TEST)] = TRAIN

    # Step 4, for the groups that nothing has placed.
    free, no_test = of_group[group] == UNDECIDED, np.isin(group, group[carved])
    split[free] = _by_hash(groups.sha1s.take(group[free]), no_test[free])
    leaked = differs_within(with_gone, np.r_[split, past[is_gone]])[: len(group)]
    counts = (split == TRAIN) | ~(leaked | conflicted)
    _fill_short_splits(split, members, group, free, counts, no_test)
    return split, counts


def _classes_that_stay(
    members: _Membership, split: np.ndarray, counts: np.ndarray, is_placed: np.ndarray, is_known: np.ndarray
) -> np.ndarray:
    """A class needs a picture that counts in every split. If the user chose its splits, train is enough.

    One that the model knows is not lost when its pictures turn out to have relatives in other splits.
    """
    present, counted = (members.sizes(split, each) > 0 for each in (np.ones_like(counts), counts))
    filled = np.where(is_known, present.all(axis=1), counted.all(axis=1))
    return np.where(members.among(is_placed) > 0, counted[:, TRAIN], filled)


def _are_repeats(values: np.ndarray, seniority: np.ndarray) -> np.ndarray:
    """For each row, whether one of lower `seniority` has its value."""
    order, is_repeat = np.argsort(seniority, kind="stable"), np.ones(len(values), bool)
    is_repeat[order[np.unique(values[order], return_index=True)[1]]] = False
    return is_repeat


def _lacks_only_test(members: _Membership, group: np.ndarray, split: np.ndarray) -> np.ndarray:
    """For each class, whether it has enough groups for every split, and yet none in test."""
    distinct = np.unique(group[members.picture] * members.classes + members.label)
    groups = np.bincount(distinct % members.classes, minlength=members.classes)
    return (groups >= len(SPLITS)) & (members.among(split == TEST) == 0)


def _in_order(labels: set[str]) -> list[str]:
    return sorted(sorted(labels), key=int) if all(map(str.isdecimal, labels)) else sorted(labels)


def _check_filled(pictures: pa.Table, is_new: bool) -> None:
    """A model that exists goes on with nothing to score, and its verdict says why."""
    usable = pictures["split"].filter(pictures["unscored"].is_null()) if is_new else pictures["split"]
    if empty := [split for split in SPLITS if split not in usable.unique().to_pylist()]:
        raise UserError(
            f"The splits in source leave no usable picture in {' or '.join(empty)}. Add pictures "
            "that are not relatives of training pictures, or set source.splits: ignore to have them chosen."
        )


def _codes(splits: pa.ChunkedArray) -> np.ndarray:
    return pc.index_in(splits, value_set=pa.array(SPLITS)).fill_null(UNDECIDED).to_numpy()


def _by_hash(sha1s: pa.Array, no_test: np.ndarray) -> np.ndarray:
    # Hashed once more, since a source may already have sampled its pictures by `sha1`.
    draws = crc32s(sha1s) / 2**32
    split = np.searchsorted(_SHARES.cumsum()[:-1], draws)
    return np.where(no_test & (split == TEST), TRAIN, split)


def _fill_short_splits(
    split: np.ndarray,
    members: _Membership,
    group: np.ndarray,
    free: np.ndarray,
    counts: np.ndarray,
    no_test: np.ndarray,
) -> None:
    """Moves new groups to where their class lacks its share, unless that leaves another split short.

    Empty splits come first, since a large group may fill one only at the cost of another's share.
    """
    if not free.any():
        return
    from scipy.sparse import csr_array

    sizes = members.sizes(split, counts)
    shares = np.maximum(np.minimum(sizes.sum(axis=1, keepdims=True), _LARGE_CLASS) * _SHARES + 1e-9, 1)
    shape, rows = (group.max(initial=0) + 1, members.classes), free[members.picture]
    cells = group[members.picture[rows]], members.label[rows]
    of_group = csr_array((np.ones(rows.sum(), int), cells), shape)
    of_class, placed, may_test = of_group.T.tocsr(), np.zeros(shape[0], int), np.ones(shape[0], bool)
    placed[group[free]], may_test[group[no_test]] = split[free], False
    turns = of_class @ np.arange(shape[0])  # Small classes first, in an order that their names do not set.
    for least in (np.ones_like(sizes), shares.astype(int)):
        for needy, short in sorted(np.argwhere(sizes < least), key=lambda cell: turns[cell[0]]):
            for candidate in np.sort(of_class.indices[slice(*of_class.indptr[needy : needy + 2])]):
                if sizes[needy, short] >= least[needy, short]:
                    break
                own = slice(*of_group.indptr[candidate : candidate + 2])
                labels, moving, source = of_group.indices[own], of_group.data[own], placed[candidate]
                can_spare = (sizes[labels, source] - moving >= least[labels, source]).all()
                if can_spare and source != short and (short != TEST or may_test[candidate]):
                    placed[candidate] = short
                    sizes[labels, source] -= moving
                    sizes[labels, short] += moving
    split[free] = placed[group[free]]


def _arrivals(decided: pa.Table, groups: Groups, kept: np.ndarray, known: int) -> pa.Table:
    """The ledger's new rows. A class that was left out gets none, so it can still be filled later."""
    rows = np.flatnonzero(kept & (groups.node >= known))
    nodes, first = np.unique(groups.node[rows], return_index=True)
    recorded = np.isin(groups.new_pairs, nodes) | (groups.new_pairs < known)
    copies = defaultdict(list)
    for earlier, later in groups.new_pairs[recorded.all(axis=1)].tolist():
        copies[later].append(groups.sha1s[earlier].as_py())
    arrivals = decided.select(["sha1", "split", "group"]).take(rows[first])
    arrivals = arrivals.add_column(
        2, "fingerprint", Fingerprints.of(groups.arrived).take(nodes - known).column()
    )
    return arrivals.add_column(
        3, "copies", pa.array([copies.get(node, ()) for node in nodes.tolist()], pa.list_(pa.string()))
    )


def _too_few_classes(name: str, assignment: Assignment) -> str:
    small = ", ".join(f'"{label}"' for label in assignment.too_small)
    return (
        f'"{name}" needs two classes that can fill train, validation and test, and has '
        f"{len(assignment.classes)}. Too small: {small or 'none'}. "
        "A class needs three pictures that are not copies or relatives of each other. Add new ones, "
        "since those seen before keep their split, and those that `pick` chose only train."
    )
