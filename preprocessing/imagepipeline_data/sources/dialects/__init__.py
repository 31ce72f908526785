"""Manifests as other tools write them. Each module's `translate` gives the sheet a `path` or a `label`."""

from imagepipeline_data.sources.columns import Names
from imagepipeline_data.sources.dialects import kaggle, label_studio, one_hot, picked, plain_list
from imagepipeline_data.sources.dialects.base import Dialect
from imagepipeline_data.sources.sheets import Sheet

_DIALECTS: tuple[Dialect, ...] = (
    plain_list.translate,
    label_studio.translate,
    picked.translate,
    one_hot.translate,
    kaggle.translate,
)


def translated(sheet: Sheet, wanted: Names) -> Sheet:
    return next(filter(None, (translate(sheet, wanted) for translate in _DIALECTS)), sheet)
