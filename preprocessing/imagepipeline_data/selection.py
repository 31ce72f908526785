"""Decides which of a run's pictures go on to be split, and gives a reason for each one that does not."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.beam.settings import PreprocessSettings
from imagepipeline_data.blanks import BLANK, FACTS, TrainedOn, are_blank, unwanted_blanks
from imagepipeline_data.cache import Cache
from imagepipeline_data.rejects import Rejects
from imagepipeline_data.sources.labelling import ONE_LABEL, Labelling
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS
from imagepipeline_data.splits.duplicates import near_any
from imagepipeline_data.splits.fingerprints import Fingerprints


@dataclass(frozen=True)
class Selection:
    kept: pa.Table
    rejected: pa.Table
    """`key` and `reason`."""

    def without(self, reasons: pa.Array | pa.ChunkedArray) -> "Selection":
        """Rejects the kept pictures whose reason is not null."""
        dropped = pa.table({"key": self.kept["key"], "reason": reasons.cast(pa.string())}).drop_null()
        kept = self.kept.filter(pc.is_null(reasons)) if len(dropped) else self.kept
        return Selection(kept, pa.concat_tables([self.rejected, dropped]))

    def without_those(self, flags: np.ndarray | pa.ChunkedArray, reason: str) -> "Selection":
        return self.without(pc.if_else(flags, reason, None)) if np.any(flags) else self


def select_pictures(
    records: pa.Table,
    cache: Cache,
    unread: Mapping[str, str],
    settings: PreprocessSettings,
    labelling: Labelling = ONE_LABEL,
    trained_on: TrainedOn | None = None,
) -> Selection:
    """The usable records, with `taken`, `segment`, `offset` and `length` from the picture cache."""
    found = cache.find(records["sha1"], [*FACTS, "taken"])
    pictures = records.select([name for name in records.column_names if name not in ADDRESS_COLUMNS])
    for column in ("taken", "segment", "offset", "length"):
        pictures = pictures.append_column(column, found[column])
    why_unread = pa.array(list(unread.values()), pa.string()).take(
        pc.index_in(records["sha1"], value_set=pa.array(list(unread), pa.string()))
    )
    errors = pc.coalesce(records["error"], found["error"], why_unread)
    in_source = pc.is_null(records["test_set"])

    nothing = pa.table({"key": pa.array([], pa.string()), "reason": pa.array([], pa.string())})
    own = pictures if pc.all(in_source).as_py() else pictures.filter(in_source)
    selection = Selection(own, nothing).without(errors.filter(in_source))
    blank = are_blank(found, cache)[np.asarray(pc.and_(in_source, pc.is_null(errors)))]
    blank = unwanted_blanks(selection.kept, blank, settings.keep_blanks, cache, labelling, trained_on)
    selection = selection.without_those(blank, BLANK)
    Rejects(selection.rejected).check(len(own), settings.max_rejected)

    is_decoded = pc.and_(found["sha1"].is_valid(), found["error"].is_null())
    if len(held_out := found.filter(pc.and_not(is_decoded, in_source))):
        copies = near_any(*(Fingerprints.cached(cache, each) for each in (selection.kept, held_out)))
        selection = selection.without_those(copies, "a copy is in one of the extra test sets")
    if settings.duplicates == "drop":
        identity = pc.binary_join_element_wise(selection.kept["sha1"], selection.kept["label"], " ")
        is_repeat = pc.index_in(identity, value_set=identity).to_numpy() != np.arange(len(identity))
        selection = selection.without_those(is_repeat, "an identical file is already in its class")
    return selection
