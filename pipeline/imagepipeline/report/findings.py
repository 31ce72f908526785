"""What the report shows besides scores. Every list has a limit, so the page does not grow with the data."""

import base64
import io
import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from imagepipeline.artifacts.caches import stored_rows
from imagepipeline.tasks.intervals import wilson
from imagepipeline.tasks.predictions import LabelledPredictions
from imagepipeline_data.cache import Cache
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.rejects import Rejects
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.storage.documents import Json

_MISTAKES = 24
_SUSPECTS = 48
_SAMPLES = 300
_SAMPLES_OF_A_CLASS = 4
_ROWS = 25
THUMBNAIL = 160
_SAMPLE_THUMBNAIL = 56


def gather(
    dataset: Dataset,
    labelling: Labelling,
    test: pa.Table,
    predictions: LabelledPredictions,
    suspects: pa.Table,
) -> Json:
    mistakes, doubted = _mistakes(test, predictions), suspects.slice(0, _SUSPECTS).to_pylist()
    held_back = dataset.held_back()
    turns = _places_in_class(held_back["label"].to_pylist())
    samples = _samples(dataset, labelling)
    unscored = dataset.manifest(["key", "unscored"]).drop_null().rename_columns(["key", "reason"])
    conflicts = dataset.conflicts()
    return {
        "mistakes": mistakes,
        "suspects": doubted,
        "held_back": held_back.take(np.argsort(turns, kind="stable")[:_SUSPECTS]).to_pylist(),
        "samples": samples,
        **_by_category(test, predictions.right),
        "rejected": by_reason(Rejects(dataset.rejected())),
        "conflicts": {"pictures": len(conflicts), "keys": list(conflicts[:_ROWS])},
        "unscored": by_reason(Rejects(unscored)),
    }


def illustrate(findings: Json, pictures: Cache) -> None:
    """Adds the thumbnails, which only the report stores."""
    add_thumbnails(
        pictures, [*findings["mistakes"], *findings["suspects"], *findings["held_back"]], THUMBNAIL
    )
    add_thumbnails(pictures, findings["samples"], _SAMPLE_THUMBNAIL)


def _places_in_class(labels: list[str]) -> np.ndarray:
    """Sorting by these shows some pictures of every class first."""
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return np.array([next(counters[label]) for label in labels], int)


def _mistakes(test: pa.Table, predictions: LabelledPredictions) -> list[Json]:
    pictures = test.select(["key", "label", "page", "sha1"])
    return [
        {**pictures.slice(at, 1).to_pylist()[0], "predicted": predicted, "about": about, "score": score}
        for at, predicted, about, score in predictions.mistakes(_MISTAKES)
    ]


def _samples(dataset: Dataset, labelling: Labelling) -> list[Json]:
    """The manifest is shuffled, so a class's first pictures are a fair sample."""
    train = dataset.split("train", ["key", "label", "class_index", "page", "sha1"])
    rows, labels = labelling.members(train["label"])
    indexes = pc.index_in(labels, pa.array(dataset.classes)).to_numpy()
    each = min(max(_SAMPLES // len(dataset.classes), 1), _SAMPLES_OF_A_CLASS)
    chosen = [np.flatnonzero(indexes == at)[:each] for at in range(min(len(dataset.classes), _SAMPLES))]
    members = np.concatenate(chosen)
    return train.take(rows[members]).set_column(1, "label", labels.take(members)).to_pylist()


def add_thumbnails(cache: Cache, rows: list[Json], side: int) -> None:
    found = stored_rows(cache, pa.array([row["sha1"] for row in rows], pa.string()))
    for row, jpeg in zip(rows, cache.read(found), strict=True):
        picture, small = Image.open(io.BytesIO(jpeg)), io.BytesIO()
        picture.thumbnail((side, side))
        picture.save(small, "JPEG", quality=75, optimize=True)
        row["thumbnail"] = base64.b64encode(small.getvalue()).decode()


def _by_category(test: pa.Table, right: np.ndarray) -> Json:
    """A subcategory is the first step below the class's own category: what a job would exclude."""
    branches: dict[tuple[str, str], list[bool]] = defaultdict(list)
    depths: dict[int, list[bool]] = defaultdict(list)
    columns = (test[name].to_pylist() for name in ("label", "category_path", "depth"))
    for label, path, depth, hit in zip(*columns, right.tolist(), strict=True):
        if path:
            branches[label, path[:2][-1]].append(hit)
        if depth is not None:
            depths[depth].append(hit)
    rows = [{"label": label, "name": name, **_tally(hits)} for (label, name), hits in branches.items()]
    return {
        "subcategories": sorted(rows, key=lambda row: row["accuracy"]["high"])[:_ROWS],
        "subcategory_count": len(rows),
        "depths": [{"depth": depth, **_tally(depths[depth])} for depth in sorted(depths)],
    }


def _tally(hits: list[bool]) -> Json:
    return {"pictures": len(hits), "accuracy": wilson(sum(hits) / len(hits), len(hits)).as_json()}


def by_reason(rejects: Rejects) -> Json:
    return {"pictures": rejects.pictures, "reasons": [each._asdict() for each in rejects.commonest(_ROWS)]}
