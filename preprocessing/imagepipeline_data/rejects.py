"""A tally of the pictures that were rejected, which stays small however many they are."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labels import NO_LABEL

_EXAMPLES = 8
_MOST_REASONS = 2000
"""A reason may name its file, so there can be one for each picture. The rarest are then forgotten."""


class Reason(NamedTuple):
    reason: str
    pictures: int
    keys: list[str]
    """Of the first few."""


class Rejects:
    def __init__(self, *tables: pa.Table) -> None:
        self.pictures = 0
        self._counts = Counter[str]()
        self._keys: dict[str, list[str]] = {}
        for table in tables:
            self.add(table)

    def add(self, rows: pa.Table | pa.RecordBatch) -> None:
        """Takes rows with a `key` and a `reason`."""
        self.pictures += len(rows)
        for start in range(0, len(rows), _MOST_REASONS):
            batch = rows.slice(start, _MOST_REASONS)
            for key, reason in zip(batch["key"].to_pylist(), batch["reason"].to_pylist(), strict=True):
                self._counts[reason] += 1
                if len(keys := self._keys.setdefault(reason, [])) < _EXAMPLES:
                    keys.append(key)
            if len(self._counts) > 2 * _MOST_REASONS:
                self._counts = Counter(dict(self._counts.most_common(_MOST_REASONS)))
                self._keys = {reason: self._keys[reason] for reason in self._counts}

    def commonest(self, most: int) -> list[Reason]:
        return [Reason(reason, count, self._keys[reason]) for reason, count in self._counts.most_common(most)]

    def check(self, total: int, limit: float) -> None:
        """Stops if these are too many of `total` pictures."""
        if (rejected := self.pictures) <= limit * total:
            return
        lines = "".join(
            f'\n  {count} x {reason}, such as "{keys[0]}"' for reason, count, keys in self.commonest(5)
        )
        if NO_LABEL in self._counts:
            lines += "\nTo train on the labelled pictures alone, set source.unlabelled: skip."
        raise UserError(
            f"{rejected} of {total} pictures were rejected ({rejected / total:.1%}), and "
            f"preprocess.max_rejected allows {limit:.1%}. Fix or remove them, or raise that limit.{lines}"
        )
