"""What the blanks of a sheet mean when a picture has several labels: absent, or not yet looked at."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import some_of
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.labelling import Choices
from imagepipeline_data.sources.labels import with_blanks_as
from imagepipeline_data.sources.listing import Listing, Request, with_column
from imagepipeline_data.sources.settings import SourceSettings

_FEW_ROWS = 0.05  # So many are rejected like any other pictures without a label.
_AS_ABSENT = "source.blanks: absent"


def with_blanks_settled(records: pa.Table, settings: SourceSettings, request: Request) -> Listing:
    """Leaves null the label of each row that nobody has labelled."""
    if request.labelling.is_exclusive:
        return Listing(records)
    if settings.kind not in ("folder", "manifest", "table"):  # The others have their own mark for unknown.
        return Listing(
            records if settings.unlabelled == "skip" else with_blanks_as(records, request.labelling.none)
        )
    cells = _cells(records, settings, request)
    return cells.then(_rows(cells.records, settings, request))


def _cells(records: pa.Table, settings: SourceSettings, request: Request) -> Listing:
    """A blank in a column of 0 and 1 is unknown, unless the sheet hardly ever says 0."""
    labelling, labels = request.labelling, records["label"].drop_null()
    ones, blanks = (
        Counter(each(labels).names.to_pylist()) for each in (labelling.members, labelling.unknowns)
    )
    zeros = {name: len(labels) - ones[name] - blanks[name] for name in ones | blanks}
    lopsided = [name for name in blanks if zeros[name] < min(ones[name], blanks[name] / 2)]
    notes: tuple[str, ...] = ()
    if settings.blanks != "absent":
        if settings.blanks or not lopsided:
            return Listing(records)
        count, said = (sum(each[name] for name in lopsided) for each in (blanks, zeros))
        doubt = Doubt(
            "blank cells",
            f"The columns {some_of(sorted(lopsided))} have {count:,} blank cells and only {said:,} with a 0. "
            "If a blank is unknown, the model can hardly learn when those labels are absent.",
            [("If a blank means absent", _AS_ABSENT), ("If nobody has looked", "source.blanks: unknown")],
        )
        if any(zeros.values()) or request.precedent.keeps(doubt):
            return Listing(records, doubts=(doubt,))
        notes = ("The sheet never says 0, so a blank cell beside a 1 was read as absent.",)
    texts = pc.unique(labels)
    present = (labelling.choices(text).present for text in texts.to_pylist())
    # A row of nothing but blanks is one that nobody may have labelled.
    known = [
        labelling.read(Choices(names)) if names or len(labelling.choices(text).unknown) < len(zeros) else None
        for names, text in zip(present, texts.to_pylist(), strict=True)
    ]
    settled = pa.array(known, pa.string()).take(pc.index_in(records["label"], texts))
    return Listing(with_column(records, "label", settled), notes)


def _rows(records: pa.Table, settings: SourceSettings, request: Request) -> Listing:
    count = len(records.filter(pc.field("label").is_null() & pc.field("error").is_null()))
    if settings.unlabelled == "skip" or settings.blanks == "unknown" or not count:
        return Listing(records)
    filled = with_blanks_as(records, request.labelling.none)
    if settings.blanks == "absent":
        return Listing(filled)
    doubt = Doubt(
        "blank rows",
        f"{count:,} of the {len(records):,} pictures have a blank for their labels.",
        [
            ("If none of the labels applies", _AS_ABSENT),
            ("If they are not labelled yet", "source.unlabelled: skip"),
        ],
    )
    is_kept = request.precedent.keeps(doubt)
    return (
        Listing(filled, doubts=(doubt,)) if is_kept or count > _FEW_ROWS * len(records) else Listing(records)
    )
