"""What a job would train on, and how long the downloads would take."""

import math
from collections import Counter
from typing import Any

from imagepipeline_data.sources.commons.api import BATCH, request_seconds
from imagepipeline_data.sources.commons.downloads import Downloads
from imagepipeline_data.sources.commons.files import File
from imagepipeline_data.sources.commons.selection import Chosen, survey
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.commons.source import Pixels, facts_of, notes_of, records_and_misses
from imagepipeline_data.sources.listing import Request

_LARGEST = 5
# Rules of thumb: a JPEG photo of thumbnail size, and a request to a host that may have to render it.
_BYTES_PER_PIXEL = 0.3
_SECONDS_PER_REQUEST = 0.2


def preview_commons(
    settings: CommonsSettings, request: Request, pixels: Pixels | None = None
) -> dict[str, Any]:
    """Downloads no picture, and leaves no choice behind that a later run would follow."""
    found = survey(settings, request, remember=False)
    _, misses = records_and_misses([chosen for chosen in found.classes if not chosen.waits], pixels)
    missing = Downloads(request.store, settings, misses, request.shorter_side).missing()
    size = sum(_thumbnail_bytes(file, request.shorter_side) for file in missing)
    limits = settings.limits
    fetching = max(
        size * 8e-6 / limits.megabits_per_second, len(missing) * _SECONDS_PER_REQUEST / limits.connections
    )
    asking = math.ceil(len(missing) / BATCH) * request_seconds(settings)
    return {
        "classes": [facts_of(one) | {"largest_subcategories": _largest(one)} for one in found.classes],
        "overlaps": [
            {"classes": list(names), "files": count} for names, count in found.overlaps.most_common()
        ],
        "download": {"pictures": len(missing), "bytes": round(size), "seconds": math.ceil(asking + fetching)},
        "notes": list(notes_of(found, settings, request)),
    }


def _largest(chosen: Chosen) -> list[dict[str, Any]]:
    """By the pictures that each brings with all below it, since that is what excluding it would take away."""
    paths = (chosen.candidates.members.get(file.page_id, ()) for file in chosen.files)
    counts = Counter(path[:end] for path in paths for end in range(2, len(path) + 1))
    largest = sorted(counts, key=lambda path: (-counts[path], path))[:_LARGEST]
    return [{"category": path[-1], "depth": len(path) - 1, "pictures": counts[path]} for path in largest]


def _thumbnail_bytes(file: File, shorter_side: int) -> float:
    width = min(file.width_for(shorter_side), file.width)
    return width * width * file.height / max(1, file.width) * _BYTES_PER_PIXEL
