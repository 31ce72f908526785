"""Which of a review's decisions hold.

A decision holds while its picture has the label that it was reviewed with. So whichever came last wins: the
decision, or a change in the source or its rounds. A picked picture yields only to a round, since the source
may have had it all along, in a folder such as `unlabeled`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import counted
from imagepipeline_data.sources.corrections.matching import Places
from imagepipeline_data.sources.listing import REVIEWED_SCHEMA, Reviewed


class Given(NamedTuple):
    """A picture's label before any decision."""

    label: str | None
    is_from_a_round: bool


def settled(
    records: pa.Table, decisions: Sequence[Reviewed], places: Places, given: Mapping[int, Given]
) -> tuple[dict[int, str | None], pa.Table, int]:
    """Returns the label decided for each place, a listing's `reviewed`, and how many have lapsed."""
    holding: dict[int, Reviewed] = {}
    gone, lapsed = [], 0
    for decision, found in zip(decisions, places, strict=True):
        meant = [at for at in found if _holds(decision, given[at])]
        holding |= dict.fromkeys(meant, decision)
        lapsed += bool(found and not meant)
        if decision.is_test and not found:  # Deleting the file must not take it out of the comparison.
            gone.append({"key": decision.key, "sha1": decision.sha1, "was": decision.was, "is_test": True})
    rows = [
        record | {"label": each.label, "was": each.was, "is_test": each.is_test}
        for record, each in zip(
            records.take(pa.array(holding, pa.int64())).to_pylist(), holding.values(), strict=True
        )
    ]
    labels = {at: each.label for at, each in holding.items()}
    return labels, pa.Table.from_pylist([*rows, *gone], REVIEWED_SCHEMA), lapsed


def _holds(decision: Reviewed, given: Given) -> bool:
    is_unchanged = given.label in (decision.was, decision.label or decision.was)
    return is_unchanged or bool(decision.copy and not given.is_from_a_round)


def changed_tests(reviewed: pa.Table) -> pa.Table:
    """Returns the test pictures that a review has relabelled or left out."""
    return reviewed.filter(
        pc.field("is_test") & (pc.field("label").is_null() | (pc.field("label") != pc.field("was")))
    )


def summed_up(reviewed: pa.Table, lapsed: int) -> tuple[list[str], list[str]]:
    """Returns notes and warnings."""
    present, notes, warnings = reviewed.filter(pc.field("reader").is_valid()), [], []
    if len(present):
        was, label = pc.field("was"), pc.field("label")
        kept, relabelled, labelled = (
            len(present.filter(each))
            for each in (label == was, label != was, was.is_null() & label.is_valid())
        )
        notes.append(
            f"The review labelled {counted(labelled, 'picture')}, kept {kept:,}, relabelled {relabelled:,} "
            f"and left out {present['label'].null_count:,}."
        )
    if lapsed:
        notes.append(
            f"{counted(lapsed, 'decision', 'is/are')} set aside: the source or its corrections changed the "
            "label after the review."
        )
    if tests := len(changed_tests(present)):
        warnings.append(
            f"The review changed {counted(tests, 'test picture')} that a model had got wrong, so the test "
            "score may be a little high. Earlier versions are compared on the labels as they were."
        )
    return notes, warnings
