"""What pages show of why a model gave its answers, and of what it fixed and broke."""

import logging

import numpy as np
import pyarrow as pa

from imagepipeline.artifacts.caches import feature_cache, stored_rows
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.metrics import Comparison
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.diff import Diff, Side, diff
from imagepipeline.report.findings import THUMBNAIL, add_thumbnails
from imagepipeline.report.heat import heat_layer
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.heat_maps import HeatMapper
from imagepipeline.runtime.neighbours import COLUMNS, nearest
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline_data.cache import Cache
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json

_EXPLAINED, _EXPLAINED_SLOWLY = 12, 3
_FIXED_AND_BROKEN = 24
_NEIGHBOUR_THUMBNAIL = 96
FIT_TO_PASS_ON = {"task", "image", "model", "train", "promote"}
"""The other sections, and `promote.mlflow`, can hold a site's addresses. Reports get passed around."""

log = logging.getLogger(__name__)


def explained_mistakes(run: Run, mistakes: list[Json]) -> list[Json]:
    """Returns the first few with their reasons. A host that cannot run the model must still promote it."""
    try:
        return _explained(run, mistakes) if mistakes else []
    except Damaged:
        raise
    except (ModuleNotFoundError, UserError) as error:
        log.warning("The report has no heat maps, since this host cannot run the model: %s", error)
        return []


def _explained(run: Run, mistakes: list[Json]) -> list[Json]:
    classifier = Classifier.open(run.output("train"))
    hardware = Hardware(threads=run.job.train.threads.intra_op)
    mapper = HeatMapper(runner := ClassifierRunner(classifier, find_converted(classifier), hardware))
    chosen, cache = (
        mistakes[: _EXPLAINED_SLOWLY if mapper.hides_pixels else _EXPLAINED],
        picture_cache(run.store, classifier.recipe),
    )
    jpegs = cache.read(stored_rows(cache, pa.array([each["sha1"] for each in chosen])))
    heats = list(mapper(map(pixels, jpegs), (classifier.classes.index(each["about"]) for each in chosen)))
    run.pin(feature_cache(run.store, classifier.features_key).folder)
    manifest = Dataset.open(run.output("preprocess")).manifest(COLUMNS)
    neighbours = nearest(run.store, runner, manifest, np.stack([heat.features for heat in heats]))
    height, width, _ = classifier.recipe.shape
    rows = [
        each
        | {
            "map": heat.cells,
            "map_of": classifier.classes[heat.class_index],
            "neighbours": near,
            "aspect": width / height,
        }
        for each, heat, near in zip(chosen, heats, neighbours, strict=True)
    ]
    illustrate_reasons(rows, cache)
    return rows


def illustrate_reasons(rows: list[Json], pictures: Cache | None) -> None:
    """Draws each row's `map` as its `heat`, and gives its `neighbours` thumbnails."""
    for row in rows:
        row["heat"], row["neighbours"] = heat_layer(row["map"]), [dict(each) for each in row["neighbours"]]
    if pictures:
        _add_surviving_thumbnails(
            pictures, [each for row in rows for each in row["neighbours"]], _NEIGHBOUR_THUMBNAIL
        )


def diff_with(run: Run, version: Version, comparison: Comparison | None) -> Json | None:
    """Returns the step from this version to the run's candidate, by the predictions that the gate stored."""
    if comparison is None or comparison.damage:
        return None
    candidate = Side.of_candidate(run)
    found = diff(Side.of_version(version), candidate, comparison.renamed)
    return illustrated_diff(found, candidate, _FIXED_AND_BROKEN)


def illustrated_diff(found: Diff, newer: Side, most: int) -> Json:
    galleries = {name: [dict(each) for each in getattr(found, name)[:most]] for name in ("broken", "fixed")}
    cache = picture_cache(newer.store, newer.classifier.recipe)
    _add_surviving_thumbnails(cache, [*galleries["broken"], *galleries["fixed"]], THUMBNAIL)
    settings = {
        name: values
        if name.partition(".")[0] in FIT_TO_PASS_ON and not name.startswith("promote.mlflow")
        else None
        for name, values in found.settings.items()
    }
    return found._asdict() | {"galleries": galleries, "settings": settings}


def _add_surviving_thumbnails(cache: Cache, rows: list[Json], side: int) -> None:
    """Features and predictions can outlive their decoded pictures."""
    lost = cache.find(pa.array([row["sha1"] for row in rows], pa.string()))["sha1"].is_null().to_pylist()
    add_thumbnails(cache, [row for row, is_lost in zip(rows, lost, strict=True) if not is_lost], side)
