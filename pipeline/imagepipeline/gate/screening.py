"""Finds the classes whose new pictures look unlike their old ones to a version, and the pictures that do.

A picture is *odd* if the version doubts its label or finds it unfamiliar, by the standard of the class's old
pictures. Some pictures of any class are odd. Only where far more of the new ones are is anything held back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.tasks.predictions import read_ranked
from imagepipeline_data.sources.labelling import Labelling

FEWEST_ODD = 5
UNFAMILIAR = 0.9
"""A picture is odd above this novelty."""
_ALPHA = 0.01
"""The chance that an ordinary run holds anything back, which its classes share (Bonferroni)."""
_LEAST_EXCESS = 0.25
"""The share of a class's new pictures that must be odd for no ordinary reason."""
_OLD_DOUBTED, _DOUBTED_BETWEEN = 0.2, (0.5, 0.9)
"""A label is doubted below this quantile of the old pictures' probabilities, kept within these limits."""


class _Opinions(NamedTuple):
    """Has an element for each of one class's pictures."""

    rows: np.ndarray
    probabilities: np.ndarray
    """Of that class."""
    novelty: np.ndarray

    def are_odd(self, doubted_below: float) -> np.ndarray:
        return (self.probabilities < doubted_below) | (self.novelty > UNFAMILIAR)


def to_hold_back(old: pa.Table, new: pa.Table, names: Sequence[str], labelling: Labelling) -> np.ndarray:
    """Returns a flag for each new picture.

    Both tables have today's `label`, and a version's predictions for pictures that it did not train on.
    `names` has today's name for each of its classes.
    """
    before, arrived = (_by_class(rows, names, labelling) for rows in (old, new))
    asked = [label for label, each in arrived.items() if len(each.rows) >= FEWEST_ODD and label in before]
    held = np.zeros(len(new), bool)
    for label in asked:
        then, now = before[label], arrived[label]
        cut = np.clip(np.quantile(then.probabilities, _OLD_DOUBTED), *_DOUBTED_BETWEEN)
        odd, usual = now.are_odd(cut), then.are_odd(cut).mean()
        is_far_more = odd.sum() >= FEWEST_ODD and odd.mean() - usual > _LEAST_EXCESS * (1 - usual)
        if is_far_more and _p_value(now, then) < _ALPHA / len(asked):
            held[now.rows[odd]] = True
    return held


def _p_value(new: _Opinions, old: _Opinions) -> float:
    """Tests whether the new labels are less likely, or the new pictures less familiar, by Mann-Whitney."""
    from scipy.stats import mannwhitneyu

    pairs = (new.probabilities, old.probabilities), (-new.novelty, -old.novelty)
    return len(pairs) * min(mannwhitneyu(*pair, alternative="less").pvalue for pair in pairs)


def _by_class(pictures: pa.Table, names: Sequence[str], labelling: Labelling) -> dict[str, _Opinions]:
    (ranked, scores, _), (rows, labels) = read_ranked(pictures), labelling.members(pictures["label"])
    novelty, known = pictures["novelty"].fill_null(0).to_numpy(), pa.array(names, pa.string())
    named = pc.index_in(known, known).to_numpy()[ranked]  # Merged classes get one number.
    members = pa.table({"label": pc.index_in(labels, known), "row": rows}).drop_null()
    found = {}
    for each in members.group_by("label").aggregate([("row", "list")]).to_pylist():
        own = np.array(each["row_list"])
        probabilities = (scores[own] * (named[own] == each["label"])).sum(axis=1)
        found[names[each["label"]]] = _Opinions(own, probabilities, novelty[own])
    return found
