"""What a job would train on, and how long the downloads would take."""

import math
from collections import Counter
from typing import Any

from imagepipeline_data.sources.commons.api import BATCH, request_seconds
from imagepipeline_data.sources.commons.downloads import Downloads
from imagepipeline_data.sources.commons.files import File
from imagepipeline_data.sources.commons.selection import Chosen, survey
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.commons.source import Select, facts_of, notes_of, records_and_misses
from imagepipeline_data.sources.listing import Request

_LARGEST = 5
# Rules of thumb: a JPEG photo of thumbnail size, and a request to a host that may have to render it.
_BYTES_PER_PIXEL = 0.3
_SECONDS_PER_REQUEST = 0.2


def preview_commons(
    settings: CommonsSettings, request: Request, select: Select | None = None
) -> dict[str, Any]:
    """Downloads no picture, and leaves no choice behind that a later run would follow."""
    found = survey(settings, request, remember=False)
    ready = [chosen for chosen in found.classes if not chosen.waits]
    records, misses = records_and_misses(ready, request.labelling, select)
    missing = Downloads(request.store, settings, misses, request.min_side).missing()
    size = sum(_thumbnail_bytes(file, request.min_side) for file in missing)
    kept = set(records["key"].to_pylist())
    limits = settings.limits
    fetching = max(
        size * 8e-6 / limits.megabits_per_second, len(missing) * _SECONDS_PER_REQUEST / limits.connections
    )
    asking = math.ceil(len(missing) / BATCH) * request_seconds(settings)
    return {
        "classes": [_class(chosen, kept) for chosen in found.classes],
        "overlaps": [
            {"classes": list(names), "files": count} for names, count in found.overlaps.most_common()
        ],
        "download": {"pictures": len(missing), "bytes": round(size), "seconds": math.ceil(asking + fetching)},
        "notes": list(notes_of(found, settings, request)),
    }


def _class(chosen: Chosen, kept: set[str]) -> dict[str, Any]:
    files = [file for file in chosen.files if chosen.waits or file.title in kept]
    facts = facts_of(chosen)
    if dropped := len(chosen.files) - len(files):
        facts["left_out"]["by source.exclude or source.percent"] = dropped
    return facts | {"pictures": len(files), "largest_subcategories": _largest(chosen, files)}


def _largest(chosen: Chosen, files: list[File]) -> list[dict[str, Any]]:
    """Ranks subcategories by the pictures in and below each, which excluding it would take away."""
    paths = (chosen.candidates.members.get(file.page_id, ()) for file in files)
    counts = Counter(path[:end] for path in paths for end in range(2, len(path) + 1))
    largest = sorted(counts, key=lambda path: (-counts[path], path))[:_LARGEST]
    return [{"category": path[-1], "depth": len(path) - 1, "pictures": counts[path]} for path in largest]


def _thumbnail_bytes(file: File, min_side: int) -> float:
    width = min(file.width_for(min_side), file.width)
    return width * width * file.height / max(1, file.width) * _BYTES_PER_PIXEL
