"""What the zoom shows beside a picture: the current version's heat map, and its nearest training pictures."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.versions import Version
from imagepipeline.extras import EXTRAS
from imagepipeline.report.findings import THUMBNAIL, add_thumbnails
from imagepipeline.report.heat import heat_layer
from imagepipeline.review.desk import Desk
from imagepipeline_data.errors import UserError
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage.documents import Json

if TYPE_CHECKING:
    from imagepipeline.inference.model import Model

_NEIGHBOURS = 3


def reasons_for(desk: Desk, id: str) -> Json:
    """The map is of the class that the suggestion would give, if the version knows that."""
    if (item := desk.item(id)).is_in_test_split:
        raise UserError("A test picture has no heat map, which would amount to a suggestion.")
    if not (version := Registry(desk.store, desk.name).current()):
        raise UserError("Heat maps need a version, and no candidate has been promoted yet.")
    labelling = labelling_of(version.classifier.task)
    has, seen = (labelling.choices(text or "").present for text in (item.label, item.suggested))
    disputed = [*(name for name in seen if name not in has), *(name for name in has if name not in seen)]
    label = next((name for name in disputed if name in version.classifier.classes), None)
    try:
        [found] = _model_of(version).explain(desk.file(item.sha1), label, neighbours=_NEIGHBOURS + 1)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        raise UserError(
            f"Heat maps need ImagePipeline's `{EXTRAS[error.name]}` extra on the server."
        ) from None
    if "error" in found:
        raise UserError(f"It has no heat map: {found['error']}.")
    # A training picture is its own nearest.
    neighbours: list[Json] = [{**each} for each in found["neighbours"] if each["sha1"] != item.sha1][
        :_NEIGHBOURS
    ]
    add_thumbnails(picture_cache(desk.store, version.classifier.recipe), neighbours, THUMBNAIL)
    return {
        "version": version.number,
        "label": found["map_of"],
        "layer": heat_layer(found["map"]),
        "neighbours": neighbours,
    }


@lru_cache(maxsize=1)
def _model_of(version: Version) -> Model:
    from imagepipeline.inference.model import Model
    from imagepipeline.inference.releases import Release

    return Model(Release.of(version))
