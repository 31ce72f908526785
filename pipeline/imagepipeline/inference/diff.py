"""`models diff`: what one version fixed and broke against another."""

import numpy as np
import pyarrow as pa

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.registry import Registry
from imagepipeline.gate.diff import Diff, Side, diff
from imagepipeline.inference.output import check_page, write_page
from imagepipeline.report.explanations import illustrated_diff
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.neighbours import features_of
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location

_PICTURES_ON_A_PAGE = 200


def diff_versions(registry: Registry, first: int, second: int, out: Location | None = None) -> Diff:
    """Returns the step from the first to the second, and writes it as a page to `out`."""
    history, store = registry.history(), registry.store
    older, newer = (registry.version_in(history, number) for number in sorted((first, second)))
    if out:
        check_page(out, store, "diff")
    lineage, names = history.lineage(newer.number), {each: each for each in older.classifier.classes}
    for later in reversed(lineage[: lineage.index(older.number)] if older.number in lineage else []):
        names = {old: history.promotions[later].renamed.get(name, name) for old, name in names.items()}
    names = {old: new for old, new in names.items() if old != new}

    def predict(classifier: Classifier, sha1s: pa.ChunkedArray) -> pa.Table:
        runner = ClassifierRunner(classifier, find_converted(classifier), Hardware())
        features = dict(features_of(store, runner, sha1s))
        outputs = list(runner.predict_features(features.values())) if features else []
        ranked = [np.argsort(-each.probabilities, kind="stable") for each in outputs]
        columns = {
            "sha1": pa.array(features.keys(), pa.string()),
            "classes": ranked,
            "scores": [each.probabilities[order] for each, order in zip(outputs, ranked, strict=True)],
            "novelty": pa.array([each.novelty for each in outputs], pa.float32()),
        }
        return pa.table(columns)

    def compare() -> Diff:
        sides = Side.of_version(older), Side.of_version(newer)
        found = diff(*sides, names, predict, backwards=first > second)
        if out:
            shown = illustrated_diff(found, sides[1], _PICTURES_ON_A_PAGE)
            values = {"name": registry.name, "first": first, "second": second, "diff": shown}
            write_page(out, "diff", labelling_of(newer.classifier.task), **values)
        return found

    return retry_after_repair(store, compare)
