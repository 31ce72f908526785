"""A report's `suspects.csv`. It needs no translation, but is told from other sheets by its columns."""

from imagepipeline_data.sources.columns import column_among
from imagepipeline_data.sources.sheets import Sheet

REPORTED = "reported_label"
"""The column that repeats `label`, so that a row which nobody has edited can be told."""
EARLIER_ROUND = "earlier round"
"""The `split` of a row that repeats an earlier correction."""


def lists_suspects(sheet: Sheet) -> bool:
    """Whether this is such a file, under any name and even if some columns were deleted."""
    signs = ([REPORTED], ["suggested", "log_odds"], ["suggested", "split", "page"])
    return any(all(column_among(sheet.names, [name]) for name in names) for names in signs)
