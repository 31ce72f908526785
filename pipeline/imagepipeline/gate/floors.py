"""What a candidate must reach by itself, whatever earlier versions did."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from imagepipeline.artifacts.metrics import ClassScores, Scores
from imagepipeline.gate.checks import ROUNDING, Check, pictures, the_classes
from imagepipeline.spec.promote import Floors
from imagepipeline.tasks.intervals import wilson
from imagepipeline_data.errors import some_of

ENOUGH_TO_TELL_FROM_CHANCE = 30
_ENOUGH_TO_BE_FOUND = 10
_ALPHA = 0.01
"""The significance level of the test against chance. It is low because a schedule tries every week."""


def check_floors(
    scores: Scores,
    floors: Floors,
    classes: Sequence[str],
    test_set: str | None = None,
    known: Collection[str] = (),
) -> Iterator[Check]:
    """Holds the scores of a model with these classes against the floors of the test split or a test set.

    That a class is too small to judge is said once, and so not of those `known` to the current version.
    """
    where = f'the test set "{test_set}"' if test_set else "the test split"
    section = f"promote.test_sets.{test_set}" if test_set else "promote"
    if scores.not_finite:
        yield Check(
            "barred",
            f"The model gives NaN for {pictures(scores.not_finite)} of {where}.",
            "its training diverged",
            "Lower train.learning_rate.",
        )
    if scores.pictures < floors.min_test_pictures:
        yield Check(
            "failed",
            f"Too few test pictures: {where} has {scores.pictures:,} that count, and the gate needs "
            f"{floors.min_test_pictures:,}.",
            "there are too few test pictures to judge it",
            f"Add pictures, or lower {section}.min_test_pictures.",
        )
    if scores.balanced_accuracy:
        value, floor = scores.balanced_accuracy.value, floors.min_balanced_accuracy
        among = f"on the {pictures(scores.pictures)} of {where}"
        found = f"Balanced accuracy is {scores.balanced_accuracy} {among}"
        if scores.average_precision:
            yield Check("passed", f"Mean F1 is {scores.score} {among}.")
        if value < floor - ROUNDING:
            reason = f"{found}, below the floor of {floor:.1%} ({section}.min_balanced_accuracy)."
            yield Check("failed", reason, "its balanced accuracy is below the floor")
        elif floor or not scores.average_precision:
            yield Check("passed", f"{found}, and the floor is {floor:.1%}." if floor else f"{found}.")
        yield from _check_class_floors(scores, floors, classes, where, section, known)


def check_found(never_found: Mapping[str, int], floors: Floors) -> Iterator[Check]:
    missed = {
        label: count
        for label, count in never_found.items()
        if count >= _ENOUGH_TO_BE_FOUND and floors.min_class_recall.get(label) != 0
    }
    if missed:
        yield Check(
            "failed",
            f"Of some classes it finds no picture that it did not train on: {_counted(missed)}.",
            f"it never finds {the_classes(missed)}",
            "Check those labels, or give such a class a floor of 0 in promote.min_class_recall.",
        )


def check_chance(scores: Scores) -> Iterator[Check]:
    if scores.pictures < ENOUGH_TO_TELL_FROM_CHANCE or not (scores.chance and scores.balanced_accuracy):
        return
    if scores.chance.p_value > _ALPHA:
        yield Check(
            "failed",
            f"It is not significantly better than chance: a balanced accuracy of "
            f"{scores.balanced_accuracy.value:.1%} on {pictures(scores.pictures)}, where guessing gives "
            f"{scores.chance.balanced_accuracy:.1%}.",
            "it does no better than guessing might",
            "Check that the labels belong to the pictures, and that training converged.",
        )


def _check_class_floors(
    scores: Scores, floors: Floors, classes: Sequence[str], where: str, section: str, known: Collection[str]
) -> Iterator[Check]:
    # A class with a floor of its own may be no class of the model, having been too small to train on.
    floor_of = dict.fromkeys(classes, floors.min_recall) | floors.min_class_recall
    counts = {label: each.pictures if (each := scores.classes.get(label)) else 0 for label in floor_of}
    too_few = {
        label: count
        for label, count in counts.items()
        if count < floors.min_class_test_pictures or _cannot_fail(scores.classes[label], floor_of[label])
    }
    shortfalls = {
        label: f'"{label}" has {recall.value:.1%} (at most {recall.high:.1%}) against {floor_of[label]:.1%}'
        for label, each in scores.classes.items()
        if (recall := each.recall).high < floor_of[label]
    }
    if shortfalls:
        yield Check(
            "failed",
            f"Recall in {where} is significantly below its floor: {some_of(shortfalls.values())}.",
            f"it finds too little of {the_classes(shortfalls)}",
        )
    if unchecked := {label: count for label, count in too_few.items() if floor_of[label]}:
        yield Check(
            "failed",
            f"A floor for recall cannot be checked, with so few pictures in {where}: {_counted(unchecked)}.",
            f"there are too few test pictures of {the_classes(unchecked)}",
            f"Add pictures, or give such a class a floor of 0 in {section}.min_class_recall.",
        )
    if any(floor_of.values()) and not (shortfalls or unchecked):
        yield Check("passed", f"No class of {where} has a recall significantly below its floor.")
    told = {*unchecked, *known}
    if unknown := {label: count for label, count in too_few.items() if label not in told}:
        yield Check(
            "noted", f"Some classes have too few pictures in {where} to be judged: {_counted(unknown)}."
        )


def _cannot_fail(scores: ClassScores, floor: float) -> bool:
    """Whether recall is below a floor that is too low for even no hit at all to be significantly below it."""
    return scores.recall.value < floor <= wilson(0, scores.pictures).high


def _counted(counts: dict[str, int]) -> str:
    return some_of([f'"{label}" has {count or "none"}' for label, count in counts.items()])
