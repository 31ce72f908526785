"""Finds the pictures that have nothing to see, and that their class is not known to have."""

import io
import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.fingerprint import is_flat
from imagepipeline_data.images.traits import is_blank
from imagepipeline_data.sources.labelling import Labelling

BLANK = (
    "the picture is blank, or white on nothing: if that is meant, list its class in preprocess.keep_blanks"
)
FACTS = ("is_blank", "error")

TrainedOn = Callable[[], pa.Table]
"""Reads `sha1` and `label` of the current version's pictures."""


def are_blank(found: pa.Table, cache: Cache) -> np.ndarray:
    """Takes rows of the cache's index, with `FACTS`. What 0.1.0 decoded is judged by its stored picture."""
    flags = np.array(found["is_blank"].fill_null(False))
    is_decoded = pc.and_(found["sha1"].is_valid(), found["error"].is_null())
    unjudged = np.flatnonzero(pc.and_(found["is_blank"].is_null(), is_decoded))
    is_a_candidate = np.zeros(len(unjudged), bool)
    for positions, fingerprints in cache.scan(found.take(unjudged), "fingerprint"):
        is_a_candidate[positions] = [is_flat(each) for each in fingerprints.to_pylist()]
    flat = unjudged[is_a_candidate]
    flags[flat] = [is_blank(Image.open(io.BytesIO(jpeg))) for jpeg in cache.read(found.take(flat))]
    return flags


def unwanted_blanks(
    pictures: pa.Table,
    blank: np.ndarray,
    keep: bool | tuple[str, ...] | None,
    cache: Cache,
    labelling: Labelling,
    trained_on: TrainedOn | None,
) -> np.ndarray:
    """Returns which of the `blank` pictures to reject, as `preprocess.keep_blanks` is `keep`."""
    if keep is True or not blank.any():
        return np.zeros_like(blank)
    if keep is not None:
        rows, labels = labelling.members(pictures["label"])
        listed = rows[np.asarray(pc.is_in(labels, pa.array(keep or (), pa.string())))]
        return blank & ~np.isin(np.arange(len(blank)), listed)
    if trained_on:
        then = trained_on()
        still_here = pictures["label"].filter(blank & np.asarray(pc.is_in(pictures["sha1"], then["sha1"])))
        as_they_were = then["label"].filter(are_blank(cache.find(then["sha1"], FACTS), cache))
        for labels in (still_here, as_they_were):  # A class may have been renamed, or its blanks replaced.
            blank = blank & ~np.asarray(pc.is_in(pictures["label"], labels))
    _refuse_to_drop_a_class(pictures, blank, labelling)
    return blank


def _refuse_to_drop_a_class(pictures: pa.Table, blank: np.ndarray, labelling: Labelling) -> None:
    """A small class that is mostly blank would go without reaching `preprocess.max_rejected`."""
    rows, labels = labelling.members(pictures["label"])
    members = pa.table({"label": labels, "blank": blank[rows]})
    counts = members.group_by("label", use_threads=False).aggregate([("blank", "sum"), ("blank", "count")])
    if mostly := [row for row in counts.to_pylist() if row["blank_sum"] > max(row["blank_count"] / 2, 2)]:
        (label, blanks, total), names = mostly[0].values(), [row["label"] for row in mostly]
        example = pictures["key"][rows[blank[rows] & np.asarray(pc.equal(labels, label))][0]]
        raise UserError(
            f'{blanks:,} of the {total:,} pictures of "{label}" are blank, such as "{example}". If that is '
            f"meant, set preprocess.keep_blanks: {json.dumps(names, ensure_ascii=False)}. If they are white "
            "on nothing, give them a background. To reject them, set preprocess.keep_blanks: false."
        )
