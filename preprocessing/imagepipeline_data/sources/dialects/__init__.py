"""Manifests as other tools write them. Each module's `translate` gives the sheet a `path` or a `label`."""

from functools import partial

from imagepipeline_data.sources.columns import Names
from imagepipeline_data.sources.dialects import headerless, kaggle, label_studio, one_hot, picked, plain_list
from imagepipeline_data.sources.dialects.base import Dialect
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.sheets import Sheet


def translated(sheet: Sheet, wanted: Names, labelling: Labelling) -> Sheet:
    dialects: tuple[Dialect, ...] = (
        partial(headerless.translate, labelling=labelling),
        partial(plain_list.translate, labelling=labelling),
        label_studio.translate,
        picked.translate,
        partial(one_hot.translate, labelling=labelling),
        kaggle.translate,
    )
    return next(filter(None, (translate(sheet, wanted) for translate in dialects)), sheet)
