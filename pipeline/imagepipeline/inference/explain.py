"""`explain`: heat maps and the nearest training pictures for some files, and a page that shows them."""

import base64
from typing import Any

import pyarrow as pa

from imagepipeline.artifacts.novelty import NOVEL
from imagepipeline.inference.model import Model, words_in
from imagepipeline.inference.output import check_page, write_page
from imagepipeline.inference.predict import files_of
from imagepipeline.inference.releases import Release
from imagepipeline.report.explanations import illustrate_reasons
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import Prepared
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location, Store

_PICTURES_ON_A_PAGE = 500
_SIDE = 384


def explain_files(
    release: Release, records: pa.Table, label: str | None, out: Location | None, store: Store
) -> list[dict[str, Any]]:
    """Returns `image` and its explanation for each record, and writes them as a page to `out`."""
    if out:
        check_page(out, store, "explain")
        if len(records) > _PICTURES_ON_A_PAGE:
            raise UserError(
                f"A page holds {_PICTURES_ON_A_PAGE} pictures at most, and these are {len(records):,}. "
                "Name fewer, or leave out --out."
            )
    prepared = prepare_all(files_of(records), release.classifier.recipe)
    explained = Model(release).explain_prepared(prepared, label)
    results = [
        {"image": key, **each} for key, each in zip(records["key"].to_pylist(), explained, strict=True)
    ]
    if out and any("map" in each for each in results):
        labelling = labelling_of(release.classifier.task)
        pictures = _illustrated(release, records, results)
        write_page(out, "explain", labelling, version=release, pictures=pictures, novel=NOVEL)
    return results


def _illustrated(release: Release, records: pa.Table, results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each picture is decoded again, whole and larger than the model saw it."""
    recipe, rows = release.classifier.recipe, []
    whole = recipe.model_copy(update={"size": _SIDE, "resize": "stretch"})
    for result, picture in zip(results, prepare_all(files_of(records), whole), strict=True):
        if "error" in result or not isinstance(picture, Prepared):
            rows.append({"key": result["image"], "error": result.get("error", str(picture))})
            continue
        shown = {
            "thumbnail": base64.b64encode(picture.jpeg).decode(),
            "aspect": picture.traits.width / picture.traits.height,
        }
        rows.append(result | shown | {"key": result["image"], "words": words_in(result)})
    cache = picture_cache(release.version.store, recipe) if release.version else None
    illustrate_reasons([row for row in rows if "map" in row], cache)
    return rows
