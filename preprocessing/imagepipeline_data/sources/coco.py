"""COCO-style JSON, in which `annotations` tie `images` to `categories`."""

import json
import re
from collections import defaultdict
from typing import Any

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import Choices
from imagepipeline_data.storage import Location

_IMAGES = re.compile(r'"images"\s*:\s*\[\s*\{')


def coco_rows(file: Location, text: str) -> dict[str, dict[str, Any]] | None:
    """Returns each image's own fields and its `label`, by place. None if the text is other JSON."""
    try:
        document = json.loads(text) if _IMAGES.search(text) else None
    except (ValueError, RecursionError):
        return None
    if not (isinstance(document, dict) and isinstance(document.get("images"), list)):
        return None
    try:
        names = {str(each["id"]): each["name"] for each in document.get("categories", ())}
        labels: dict[str, dict[str, None]] = defaultdict(dict)
        for each in document.get("annotations", ()):
            if (category := each.get("category_id")) is not None:
                labels[str(each["image_id"])][names[str(category)] if names else str(category)] = None
        rows = {}
        for number, image in enumerate(document["images"], 1):
            found = labels.get(str(image["id"])) if labels else None
            rows[f"image {number}"] = (
                {**image, "label": Choices([*found]) if found else None} if labels else {**image}
            )
        return rows
    except (KeyError, TypeError, AttributeError) as error:
        problem = (
            f"it lacks the field or category {error}"
            if isinstance(error, KeyError)
            else "a part is no object"
        )
        raise UserError(
            f"{file} looks like COCO's JSON, but {problem}. An image needs `id` and `file_name`, an "
            "annotation `image_id` and `category_id`, and a category `id` and `name`."
        ) from None
