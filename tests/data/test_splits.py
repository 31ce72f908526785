import hashlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagepipeline_data.dataset import SPLITS
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.fingerprint import LENGTH
from imagepipeline_data.splits.assign import CONFLICT, LEAK, assign_splits, reserve
from imagepipeline_data.storage import Store

COLUMNS = pa.schema(
    [(name, pa.string()) for name in ("key", "label", "sha1", "group", "split")]
    + [("fingerprint", pa.binary())]
)


def picture(number, label, *, shows=None, group=None, split=None):
    """`shows` makes it another file with the same scene as that picture."""
    return {
        "key": f"{label}/{number}",
        "label": label,
        "sha1": hashlib.sha1(str(number).encode()).hexdigest(),
        "fingerprint": np.random.default_rng(number if shows is None else shows).bytes(LENGTH),
        "group": group,
        "split": split,
    }


def two_classes(count=40, **fields):
    return [picture(number, "ab"[number % 2], **fields) for number in range(count)]


def assign(store, pictures, first_classes=()):
    assignment = assign_splits(store, "model", pa.Table.from_pylist(pictures, COLUMNS), first_classes)
    return assignment, {row["key"]: row for row in assignment.pictures.to_pylist()}


def one_in(rows, split, label="a"):
    key = next(key for key, row in rows.items() if (row["split"], row["label"]) == (split, label))
    return key, int(key.partition("/")[2])


def test_splits_are_near_70_15_15(store):
    shares = Counter(row["split"] for row in assign(store, two_classes(4000))[1].values())
    assert [shares[split] / 4000 for split in SPLITS] == pytest.approx([0.7, 0.15, 0.15], abs=0.02)


@pytest.mark.parametrize("weeks", [[25], [8, 9, 17, 25]])
def test_a_small_class_gets_its_share_of_each_split_however_it_grows(store, weeks):
    for size in weeks:
        rows = assign(store, [picture(number, str(number % 40)) for number in range(40 * size)])[1]
    counts = Counter((row["label"], row["split"]) for row in rows.values())
    assert {count for (_, split), count in counts.items() if split != "train"} <= {3, 4, 5}
    assert len(counts) == 120


def test_a_class_of_picked_pictures_waits_for_two_that_may_validate_and_test(store):
    assign(store, two_classes())
    picked = [picture(number, "new") for number in range(100, 110)]
    reserve(store, "model", {each["sha1"]: each["fingerprint"] for each in picked}, "train")
    assert assign(store, two_classes() + picked)[0].untested == ("new",)
    _, rows = assign(store, two_classes() + picked + [picture(200, "new"), picture(201, "new")])
    assert {rows[each["key"]]["split"] for each in picked} == {"train"}
    assert {rows["new/200"]["split"], rows["new/201"]["split"]} == {"validation", "test"}


def test_three_pictures_fill_three_splits_and_two_wait_for_a_third(store):
    rare = [picture(number, "rare") for number in (100, 101, 102)]
    assignment, rows = assign(store, two_classes() + rare[:2])
    assert (assignment.classes, assignment.too_small) == (("a", "b"), ("rare",))
    assert "rare/100" not in rows
    _, rows = assign(store, two_classes() + rare)
    assert {rows[each["key"]]["split"] for each in rare} == set(SPLITS)


def test_a_single_usable_class_is_the_users_mistake(store):
    with pytest.raises(UserError, match='Too small: "b"'):
        assign(store, [*(picture(number, "a") for number in range(9)), picture(9, "b")])


def test_a_copy_of_a_removed_picture_takes_its_split(store):
    key, number = one_in(assign(store, two_classes())[1], "test")
    rest = [each for each in two_classes() if each["key"] != key]
    assign(store, rest + [picture(90 + n, "ab"[n % 2]) for n in range(20)])
    for copy in range(200, 205):
        rows = assign(store, [*rest, picture(copy, "a", shows=number)])[1]
        assert (rows[f"a/{copy}"]["split"], rows[f"a/{copy}"]["unscored"]) == ("test", None)


def test_when_groups_merge_nothing_moves_and_the_leak_is_not_scored(store):
    before = assign(store, two_classes(80))[1]
    merged = {one_in(before, "train")[0], tested := one_in(before, "test")[0]}
    after = assign(
        store, [each | {"group": "g" if each["key"] in merged else None} for each in two_classes(80)]
    )[1]
    assert {key: row["split"] for key, row in after.items()} == {
        key: row["split"] for key, row in before.items()
    }
    assert {key: row["unscored"] for key, row in after.items() if row["unscored"]} == {tested: LEAK}


def test_copies_with_conflicting_labels_are_listed_and_never_tested(store):
    key, number = one_in(assign(store, two_classes(80))[1], "test")
    fresh = [picture(300 + 2 * n + side, "ab"[side], shows=500 + n) for n in range(20) for side in (0, 1)]
    assignment, rows = assign(store, [*two_classes(80), picture(number, "b"), *fresh])
    assert set(assignment.conflicts.to_pylist()) == {key, f"b/{number}", *(each["key"] for each in fresh)}
    assert {rows[each["key"]]["split"] for each in fresh} == {"train"}
    assert (rows[key]["split"], rows[key]["unscored"]) == ("test", CONFLICT)


def test_the_users_splits_beat_the_ledger_and_their_leaks_are_reported(store):
    assign(store, two_classes(60))
    chosen = [each | {"split": SPLITS[at % 3]} for at, each in enumerate(two_classes(60))]
    chosen.append(picture(99, "a", shows=0, split="test"))
    rows = assign(store, chosen)[1]
    assert [rows[each["key"]]["split"] for each in chosen] == [each["split"] for each in chosen]
    assert [key for key, row in rows.items() if row["unscored"]] == ["a/99"]


def test_given_two_splits_validation_is_carved_from_the_first_for_good(store):
    tested = [picture(number, "ab"[number % 2], split="test") for number in range(900, 910)]
    rows = assign(store, two_classes(200, split="train") + tested)[1]
    counts = Counter(row["split"] for row in rows.values())
    assert counts["test"] == 10
    assert 15 <= counts["validation"] <= 45
    later = assign(store, two_classes(300, split="train") + tested)[1]
    assert all(later[key]["split"] == row["split"] for key, row in rows.items())


def test_a_blank_among_given_splits_costs_no_class(store):
    chosen = [each | {"split": SPLITS[at % 3]} for at, each in enumerate(two_classes(60))]
    untested = [picture(number, "c", split="train") for number in range(100, 110)]
    assert assign(store, [*chosen, *untested, picture(99, "a")])[0].classes == ("a", "b", "c")


def test_refused_splits_do_not_bind_the_next_try(store):
    copies = [picture(100 + number, "ab"[number], shows=number, split="test") for number in (0, 1)]
    with pytest.raises(UserError, match="no usable picture in test"):
        assign(store, two_classes(split="train") + copies)
    assert {row["split"] for row in assign(store, two_classes())[1].values()} == set(SPLITS)


def test_numeric_labels_are_numbered_by_value(store):
    pictures = [picture(number, str(number % 12)) for number in range(60)]
    assert assign(store, pictures)[0].classes == tuple(map(str, range(12)))


def test_added_classes_never_renumber_old_ones(store):
    def of(*labels):
        return [picture(1000 * ord(label) + number, label) for label in labels for number in range(5)]

    assert assign(store, of("m", "z"))[0].classes == ("m", "z")
    assert assign(store, of("a", "m", "z"))[0].classes == ("m", "z", "a")
    assert assign(store, of("a", "b", "m", "z"), first_classes=("m", "z", "b"))[0].classes == (
        "m",
        "z",
        "b",
        "a",
    )


def test_racing_runs_agree_on_every_picture(store):
    def run(racer):
        rare = [picture(500 + number, "rare") for number in range(racer, racer + 30)]
        return assign(store, two_classes() + rare)[1]

    splits = defaultdict(set)
    with ThreadPoolExecutor(6) as pool:
        for rows in pool.map(run, range(6)):
            for key, row in rows.items():
                splits[key].add(row["split"])
    assert {len(seen) for seen in splits.values()} == {1}


EXTRA = st.builds(
    lambda number, label, group: picture(number, label, shows=1000 + number % 25, group=group),
    st.integers(100, 160),
    st.sampled_from("abc"),
    st.sampled_from([None, None, None, "g", "h"]),
)


@settings(max_examples=40)
@given(st.lists(st.lists(EXTRA, max_size=25, unique_by=lambda each: each["key"]), min_size=2, max_size=4))
def test_whatever_comes_and_goes_nothing_moves_and_no_scored_picture_leaks(tmp_path_factory, history):
    store, ever, trained_on = Store.at(tmp_path_factory.mktemp("store")), {}, set()
    for extras in [[], *history]:
        assignment, rows = assign(store, two_classes(12) + extras)
        assert all(ever.setdefault(row["sha1"], row["split"]) == row["split"] for row in rows.values())
        training = [row for row in rows.values() if row["split"] == "train"]
        trained_on |= {row["fingerprint"] for row in training}
        scored = [row for row in rows.values() if row["split"] != "train" and not row["unscored"]]
        assert not trained_on & {row["fingerprint"] for row in scored}
        assert not {row["group"] for row in training} & {row["group"] for row in scored} - {None}
        filled = {(row["label"], row["split"]) for row in training + scored}
        assert filled == {(label, split) for label in assignment.classes for split in SPLITS}
