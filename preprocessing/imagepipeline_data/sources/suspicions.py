"""Signs that a source's labels are not what its maker meant. Each gives a warning for the verdict."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import some_of
from imagepipeline_data.sources.labelling import SET_THE_TASK, Labelling

_MASK = (
    r"(?i)^(?P<picture>.*?)(?P<mark>[ _.-](?:masks?|seg|segmentation|gt|trimap|annotation))(?:_\d+)?\.\w+$"
)
_MASK_FOLDER = r"(?i)/(?P<folder>masks?|segmentations?|ground[ _-]?truth|gt)/"
_MANY = 0.05


def suspicions(
    records: pa.Table, classes: Sequence[str], labelling: Labelling, *, is_folder: bool
) -> Iterator[str]:
    yield from _masks(records["key"].combine_chunks(), is_folder)
    if compounds := _compounds(classes):
        named = some_of([f'"{label}"' for label in compounds])
        fix = SET_THE_TASK if labelling.is_exclusive else "To split them, set source.separator."
        yield f"Some labels are made of other labels, and each counts as a class of its own: {named}. {fix}"


def _masks(keys: pa.Array, is_folder: bool) -> Iterator[str]:
    beside, below = (pc.extract_regex(keys, pattern).drop_null() for pattern in (_MASK, _MASK_FOLDER))
    if len(beside):
        stems = pc.replace_substring_regex(keys, r"\.\w+$", "")
        beside = beside.filter(pc.is_in(beside.field("picture"), stems))
    for found, pattern in ((beside, "*{mark}*"), (below, "{folder}")):
        if _MANY * len(keys) < len(found) < len(keys):
            shape = pattern.format(**found[0].as_py())
            way_out = f'set source.folder.ignore: ["{shape}"]' if is_folder else "list them in source.exclude"
            yield (
                f'{len(found):,} files look like masks of the pictures ("{shape}"), and are trained on as '
                f"pictures. To leave them out, {way_out}."
            )


def _compounds(classes: Sequence[str]) -> list[str]:
    """Labels such as `glass;metal`. With spaces, `golden retriever` is not one, though `retriever` exists."""
    known, found = set(classes), []
    orders: dict[frozenset[str], list[str]] = defaultdict(list)
    for label in classes:
        listed = [part for each in re.split(r"[;|,+&]", label) if (part := each.strip(" []'\""))]
        words = label.split()
        if (len(listed) > 1 and (known & {*listed} or re.search("[;|]", label))) or (
            len(words) > 1 and known >= {*words}
        ):
            found.append(label)
        orders[frozenset(listed if len(listed) > 1 else words)].append(label)
    reordered = (label for labels in orders.values() if len(labels) > 1 for label in labels)
    return list(dict.fromkeys([*found, *reordered]))
