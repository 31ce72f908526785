"""The data check: what has become of the current version's pictures in the candidate's dataset.

No score can show that labels have gone wrong, since the test labels go wrong with the others. With two class
folders swapped, the candidate learns the swap and the current version seems to have got worse.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.evaluations import VERDICT
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.metrics import ClassChange
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.checks import Check, pictures, the_classes
from imagepipeline.spec.promote import DEFAULT_MAX_CHANGED, PromoteSettings
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import some_of
from imagepipeline_data.sources.labelling import Labelling, Members
from imagepipeline_data.splits.duplicates import near_pairs
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import read_json

COLUMNS = ["sha1", "label"]

FEW = 5
"""Fewer changed pictures than this are no accident and no repair, unless they are the whole class."""
_PLAINLY_MOVED = 0.8


def changes_between(
    before: pa.Table, after: pa.Table, names: Mapping[str, str], labelling: Labelling, recent: pa.Array
) -> list[ClassChange]:
    """Compares two manifests, class by class. `names` has today's name for each class of `before`.

    `after` comes from `with_old_identities`. `recent` has the `sha1`s that recent versions added.
    """
    # Numbers stand for the pictures, since a join holds its keys several times over.
    sha1s = pa.chunked_array([*before["sha1"].chunks, *after["sha1"].chunks, recent], pa.string())
    numbers, ends = pc.index_in(sha1s, sha1s), (len(before), len(before) + len(after))
    before = pa.table({"sha1": numbers[: ends[0]], "label": labelling.renamed(before["label"], names)})
    after, recent = (
        pa.table({"sha1": numbers[ends[0] : ends[1]], "label": after["label"]}),
        numbers[ends[1] :],
    )
    then, now = (_pairs(each, labelling.members(each["label"])) for each in (before, after))
    is_known, stayed = (
        pc.is_in(now["sha1"], before["sha1"]),
        then.filter(pc.is_in(then["sha1"], after["sha1"])),
    )
    new_labels = _without(now.filter(is_known), then)
    if labelling.is_exclusive:
        changed, gains = then.filter(pc.is_in(then["sha1"], new_labels["sha1"])), new_labels[:0]
    else:  # A label that is new, or that was unknown, contradicts nothing.
        changed = _without(stayed, now)
        gains = new_labels.filter(pc.is_in(new_labels["label"], then["label"]))
        gains = _without(gains, _pairs(before, labelling.unknowns(before["label"])))
    moves = changed.join(new_labels.rename_columns(["sha1", "to"]), "sha1", join_type="inner")
    moved_to: dict[str, Counter[str]] = defaultdict(Counter)
    for row in moves.group_by(["label", "to"]).aggregate([([], "count_all")]).sort_by("to").to_pylist():
        moved_to[row["label"]][row["to"]] = row["count_all"]

    arrived = now.filter(pc.invert(is_known))
    known, present, added, relabelled, gained = map(_counts, (then, stayed, arrived, changed, gains))
    lately, still = (_counts(rows.filter(pc.is_in(rows["sha1"], recent))) for rows in (then, stayed))
    return [
        ClassChange(
            label=label,
            known=known[label],
            removed=known[label] - present[label],
            relabelled=relabelled[label],
            moved_to=dict(moved_to[label].most_common(3)),
            added=added[label],
            gained=gained[label],
            recent=lately[label],
            repaired=lately[label] - still[label],
        )
        for label in sorted(known.keys() | _counts(now).keys())
    ]


def check_changes(
    changes: Sequence[ClassChange],
    classes: Collection[str],
    version: int,
    settings: PromoteSettings,
    waived_by: int | None = None,
) -> Iterator[Check]:
    """`classes` are the candidate's, and `version` is the one that the changes are counted from.

    `waived_by` is the version that has used up `max_changed: 1`, if any.
    """
    limit, advice = limit_on_changes(settings, waived_by), "run once with promote.max_changed=1"
    if waived_by:
        advice = (
            f"give promote.override a reason: promote.max_changed=1 has let version {waived_by} through "
            f"and has been on ever since, so the limit is {limit:g} again"
        )
    gone = [each for each in changes if each.label not in classes]
    if lost := [each for each in gone if each.label not in settings.retired]:
        labels = [each.label for each in lost]
        yield Check(
            "failed",
            f"It has lost {the_classes(labels)}, which version {version} knows.",
            f"it has lost {the_classes(labels)}",
            _advice_on_lost(lost),
        )
    if retired := [each.label for each in gone if each.label in settings.retired]:
        yield Check("noted", f"It no longer has {the_classes(retired)}, as promote.retired allows.")
    if kept := [label for label in settings.retired if label in classes]:
        yield Check(
            "noted", f"It keeps {the_classes(kept)} despite promote.retired, since the source still does."
        )
    if held := [each for each in changes if each.label in classes and exceeds_max_changed(each, limit)]:
        held.sort(key=lambda each: -each.changed / each.known)
        parts = "; ".join(map(_describe_change, held[:8])) + (
            f"; and {len(held) - 8} more" if held[8:] else ""
        )
        yield Check(
            "failed",
            f"The data has changed too much since version {version} for any score to be trusted: {parts}.",
            f"many pictures of {the_classes([each.label for each in held])} have changed label or vanished",
            f"Check the source. If the change is meant, {advice}.",
        )
    yield Check("noted" if any(each.changed for each in changes) else "passed", _summary(changes, version))


def limit_on_changes(settings: PromoteSettings, waived_by: int | None) -> float:
    return DEFAULT_MAX_CHANGED if waived_by else settings.max_changed


def version_that_used_the_waiver(
    settings: PromoteSettings, registry: Registry, history: History
) -> int | None:
    """Returns the version that needed `max_changed: 1`, if that has been on from then until this job.

    The setting switches the check off. Left in a job file, it must not do so for good.
    """
    for number in reversed(history.promotions) if settings.max_changed == 1 else ():
        version = registry.version_in(history, number)
        try:
            if version.job.promote.max_changed < 1:
                return None
            stored = read_json(file := version.report.parent / VERDICT).get("changes", ())
            changes = [ClassChange.parse(each, file) for each in stored]
        except Damaged:  # It may have needed it.
            return number
        if any(
            each.label in version.classifier.classes and exceeds_max_changed(each, DEFAULT_MAX_CHANGED)
            for each in changes
        ):
            return number
    return None


def exceeds_max_changed(change: ClassChange, max_changed: float) -> bool:
    """Taking out what a recent version added is a repair, as long as the older pictures are as they were."""
    shares = (change.changed, change.known), (change.changed - change.repaired, change.known - change.recent)
    return all(changed > max_changed * known and changed >= min(FEW, known) for changed, known in shares)


def _pairs(pictures: pa.Table, members: Members) -> pa.Table:
    rows = pa.table({"sha1": pictures["sha1"].take(members.rows), "label": members.names})
    return rows.group_by(["sha1", "label"]).aggregate([])


def _without(pairs: pa.Table, others: pa.Table) -> pa.Table:
    return pairs.join(others, ["sha1", "label"], join_type="left anti")


def _counts(rows: pa.Table) -> Counter[str]:
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(rows["label"]).to_pylist()})


def with_old_identities(later: Dataset | Version, earlier: Dataset | Version) -> pa.Table:
    """Returns `sha1` and `label` of the later one's pictures.

    A new picture gets the `sha1` of a vanished one that it copies, as after resizing a whole folder.
    """
    after, before = later.manifest(COLUMNS).select(COLUMNS), earlier.manifest(["sha1"])
    is_new = ~np.asarray(pc.is_in(after["sha1"], before["sha1"]))
    is_gone = ~np.asarray(pc.is_in(before["sha1"], after["sha1"]))
    if not (is_new.any() and is_gone.any()):
        return after
    vanished = earlier.manifest(["sha1", "fingerprint"], is_gone).drop_null()
    arrived = later.manifest(["sha1", "fingerprint"], is_new)["fingerprint"]
    both = Fingerprints.of(vanished["fingerprint"]) + Fingerprints.of(arrived.drop_null())
    pairs = near_pairs(both, first_new=len(vanished))
    old, new = pairs[(pairs[:, 0] < len(vanished))].T
    copies = np.flatnonzero(is_new)[np.asarray(arrived.is_valid())][new - len(vanished)]
    matched = pa.table({"sha1": vanished["sha1"].take(old), "label": after["label"].take(copies)})
    return pa.concat_tables([after.filter(~np.isin(np.arange(len(after)), copies)), matched])


def _describe_change(change: ClassChange) -> str:
    parts = [f"{change.removed:,} vanished"] if change.removed else []
    if change.relabelled:
        others = " or ".join(f'"{label}"' for label in change.moved_to)
        parts.append(f"{change.relabelled:,} became {others}" if others else f"{change.relabelled:,} lost it")
    if change.gained:
        parts.append(f"{'' if parts else 'none changed, but '}{change.gained:,} others gained it")
    return f'of the {pictures(change.known)} of "{change.label}", {" and ".join(parts)}'


def _advice_on_lost(lost: Sequence[ClassChange]) -> str:
    renames = {
        each.label: label
        for each in lost
        for label, count in each.moved_to.items()
        if count >= _PLAINLY_MOVED * each.known
    }
    advice = []
    if renames:
        moves = some_of([f'"{old}" are now labelled "{new}"' for old, new in renames.items()])
        advice.append(f"The pictures of {moves}. If that is a renaming, set source.rename: {_yaml(renames)}.")
    if dropped := [each.label for each in lost if each.label not in renames]:
        advice.append(f"To drop a class, set promote.retired: {_yaml(dropped)}. Otherwise check the source.")
    return " ".join(advice)


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _summary(changes: Sequence[ClassChange], version: int) -> str:
    added, removed, lost, gained = (
        sum(getattr(each, kind) for each in changes) for kind in ("added", "removed", "relabelled", "gained")
    )
    relabelled = lost + gained
    if new := [each.label for each in changes if not (each.known or added or removed or relabelled)]:
        return f"The pictures are those of version {version}, which lacks {the_classes(new)}."
    if not (added or removed or relabelled):
        return f"The pictures and their labels are those of version {version}."
    repaired = sum(each.repaired for each in changes)
    return (
        f"Since version {version}: {pictures(added)} added, {removed:,} removed "
        f"and {relabelled:,} relabelled."
        + (f" Recent versions had added {repaired:,} of those removed." if repaired else "")
    )
