"""Finds classes that the files give away without their subject: by format, quality, size, shape or border.

Each such cue deals the pictures into cells. A histogram rule then gives a class to the cells in which most
training pictures have it. On held-out pictures, that rule and the model are each scored by the Matthews
correlation of one class against the rest. It is 0 for any guess, however rare the class.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.metrics import Shortcut
from imagepipeline.gate.checks import the_classes
from imagepipeline.tasks.intervals import Z
from imagepipeline_data.cache import Cache
from imagepipeline_data.dataset import Dataset, first_of_each
from imagepipeline_data.errors import counted
from imagepipeline_data.pictures import TRAITS
from imagepipeline_data.sources.labelling import Labelling, Labels, Members

_MOST_PICTURES = 20_000
_SMALLEST_CELL = 3
_TOGETHER = "mix of format, shape and border"
_NEARLY = 0.8
"""The share of the model's correlation that a cue must reach."""
_LEAST_CORRELATION = 0.4
"""A cue must be shown to exceed this, or it says little, even beside a model that says no more."""
_ALPHA = 0.01
"""For Fisher's exact test, over all classes and cues together, by Bonferroni's correction."""


class _Counts(NamedTuple):
    """Of one class against the rest."""

    hits: int
    false_alarms: int
    positives: int
    pictures: int

    @classmethod
    def of(cls, truth: np.ndarray, answers: np.ndarray) -> "_Counts":
        return cls(int((truth & answers).sum()), int((~truth & answers).sum()), int(truth.sum()), len(truth))

    @property
    def correlation(self) -> float:
        said, has, total = self.hits + self.false_alarms, self.positives, self.pictures
        return (self.hits * total - said * has) / (
            math.sqrt(said * has * (total - said) * (total - has)) or 1
        )

    def exceeds(self, correlation: float) -> bool:
        """Whether the 95% interval of the correlation, by Fisher's transformation, lies above this one."""
        return self.correlation > math.tanh(
            math.atanh(correlation) + Z / math.sqrt(max(self.pictures - 3, 1))
        )

    @property
    def p_value(self) -> float:
        """Sums the hypergeometric tail, since importing `scipy.stats` would add a second to a retraining."""
        said, has, total = self.hits + self.false_alarms, self.positives, self.pictures
        return sum(
            math.exp(
                _log_choose(has, hits) + _log_choose(total - has, said - hits) - _log_choose(total, said)
            )
            for hits in range(self.hits, min(said, has) + 1)
        )


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def shortcuts_of(dataset: Dataset, cache: Cache, answers: pa.Table, labelling: Labelling) -> list[Shortcut]:
    """`answers` has `sha1` and the model's `predicted` label. Related pictures count once."""
    pictures = dataset.manifest(["sha1", "label", "split", "duplicate_group"])
    at = pc.index_in(pictures["sha1"], answers["sha1"])
    pictures = pictures.append_column("predicted", answers["predicted"].take(at))
    parts = pc.field("split") == "train", (pc.field("split") != "train") & pc.field("predicted").is_valid()
    pictures = pa.concat_tables(
        first_of_each(pictures.filter(part), "duplicate_group").sort_by("sha1")[:_MOST_PICTURES]
        for part in parts
    )
    traits = cache.find(pictures["sha1"], names := [field.name for field in TRAITS])
    for name in names:
        pictures = pictures.append_column(name, traits[name])
    return find_shortcuts(pictures.filter(pc.field("format").is_valid()), dataset.classes, labelling)


def find_shortcuts(pictures: pa.Table, classes: Sequence[str], labelling: Labelling) -> list[Shortcut]:
    """Takes `label`, `split`, `predicted` and the traits. The clearest shortcut comes first."""
    trains = np.asarray(pc.equal(pictures["split"], "train"))
    if trains.all() or not trains.any():
        return []
    cues = list(_cues(pictures))
    labels, predicted = pictures["label"], pictures["predicted"]
    columns = labelling.members(labels), labelling.unknowns(labels), labelling.members(predicted)
    found = []
    for label, truth, unknown, said in zip(
        classes, *(_flags(each, classes, len(pictures)) for each in columns), strict=True
    ):
        fitted, judged = trains & ~unknown, ~trains & ~unknown
        model, telling = _Counts.of(truth[judged], said[judged]), {}
        for name, cells in cues:
            sizes, having = (
                np.bincount(cells[rows], minlength=cells.max() + 1) for rows in (fitted, fitted & truth)
            )
            rule = _Counts.of(
                truth[judged], ((2 * having > sizes) & (sizes >= _SMALLEST_CELL))[cells[judged]]
            )
            is_close = rule.correlation >= _NEARLY * model.correlation and rule.exceeds(_LEAST_CORRELATION)
            if is_close and rule.p_value * len(classes) * len(cues) < _ALPHA:
                telling[name] = rule
        if telling:
            best = max(telling.values(), key=lambda rule: rule.correlation)
            shortcut = Shortcut(
                label=label,
                cues=[name for name in telling if name != _TOGETHER or len(telling) == 1],
                pictures=model.positives,
                by_files=best[:2],
                by_model=model[:2],
            )
            found.append((-best.correlation, shortcut))
    return [shortcut for _, shortcut in sorted(found, key=lambda pair: pair[0])]


def described(shortcuts: Sequence[Shortcut], escaped: Callable[[str], str] = str) -> tuple[str, str]:
    """Returns the sentence that leads the verdict and the model card, and the figures of the clearest."""
    *others, last = sorted({cue for each in shortcuts for cue in each.cues})
    cues, labels = (
        f"{', '.join(others)} or {last}" if others else last,
        [escaped(each.label) for each in shortcuts],
    )
    (hits, alarms), (own_hits, own_alarms) = shortcuts[0].by_files, shortcuts[0].by_model
    return (
        f"The score may be of the source and not the subject: the files' {cues} alone predicts "
        f"{the_classes(labels)} about as well as the model does.",
        f'Of {counted(shortcuts[0].pictures, "held-out picture")} of "{labels[0]}", a rule that never sees '
        f"the subject finds {hits:,}, with {counted(alarms, 'false alarm')}. The model finds {own_hits:,}, "
        f"with {own_alarms:,}. Unless the pictures that it will meet differ in the same way, give each class "
        "pictures from each source, or score it on some from elsewhere, under `test_sets`.",
    )


def _cues(pictures: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
    """Yields a cue's name, and the cell of each picture. No label has a say in the cells.

    A file's size in bytes is no cue, since it also follows the subject: a "1" compresses better than an "8".
    """
    width, height = (pictures[side].to_numpy().astype(np.int64) for side in ("width", "height"))
    kind, border, shape = _codes(pictures["format"]), _codes(pictures["border"]), _bins(width / height)
    yield "format", kind
    yield "size in pixels", _bins(width * height)
    yield "size in pixels", _joint(width, height)
    if not pictures["compression"].null_count:
        yield "JPEG quality", _bins(pictures["compression"].to_numpy())
    yield "shape", shape
    yield "border", border
    yield _TOGETHER, _joint(kind, border, np.sign(width - height))


def _bins(values: np.ndarray) -> np.ndarray:
    """Cuts at quantiles. A value that fills a bin by itself gets a cell of its own."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, min(math.isqrt(len(values)), 64) + 1)))
    return edges.searchsorted(values, "left") + edges.searchsorted(values, "right")


def _codes(texts: Labels) -> np.ndarray:
    return np.asarray(pc.index_in(texts, pc.unique(texts)))


def _joint(*columns: np.ndarray) -> np.ndarray:
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _flags(members: Members, classes: Sequence[str], count: int) -> Iterator[np.ndarray]:
    """Yields for each class whether each of `count` pictures is among its members."""
    codes = np.asarray(pc.index_in(members.names, pa.array(classes, pa.string())).fill_null(-1))
    for code in range(len(classes)):
        flags = np.zeros(count, bool)
        flags[members.rows[codes == code]] = True
        yield flags
