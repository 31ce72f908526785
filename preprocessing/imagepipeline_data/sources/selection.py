"""Which of a source's records are used: each key once, none that is excluded, and perhaps a percentage."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.columns import choose_columns
from imagepipeline_data.sources.dialects.suspects import lists_suspects
from imagepipeline_data.sources.files import files_at
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.listing import public_keys, with_column
from imagepipeline_data.sources.settings import SourceSettings
from imagepipeline_data.sources.sheets import open_sheet
from imagepipeline_data.sources.words import text_of
from imagepipeline_data.storage import Location
from imagepipeline_data.text import text_from

_KEY = ("key", "path", "file_name")

Selected = tuple[pa.Table, list[str]]
"""The records that stay, and notes on the others."""
Spelling = Callable[[pa.Array], pa.Array]


def plain_keys(keys: pa.Array) -> pa.Array:
    """One spelling of slashes, accents and URLs, for comparing keys from different files."""
    return pc.utf8_normalize(pc.replace_substring(public_keys(keys), "\\", "/"), "NFD")


def plain_titles(keys: pa.Array) -> pa.Array:
    """The same for Commons, whose tables write `File:A b.jpg` as `A_b.jpg`."""
    return pc.replace_substring_regex(pc.replace_substring(plain_keys(keys), "_", " "), "^File:", "")


def spelling_of(settings: SourceSettings) -> Spelling:
    return plain_titles if settings.commons else plain_keys


def with_unique_keys(records: pa.Table) -> Selected:
    """Drops a row that repeats another. One that only shares its key, say with another label, is numbered."""
    if pc.count_distinct(records["key"]).as_py() == len(records):
        return records, []
    repeats = Repeats([hashes := hashes_of(records["key"])])
    keys, kept = repeats.told_apart(records, repeats.among(hashes))
    return with_column(records, "key", keys).filter(kept), repeats.notes()


class Repeats:
    """The keys that are listed more than once, each with what it has stood for so far."""

    def __init__(self, hashes: Iterable[np.ndarray]) -> None:
        """Takes those of all the source's keys."""
        self._listed = listed = all_sorted(hashes)
        self._repeated = np.unique(listed[1:][listed[1:] == listed[:-1]])
        self._versions: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        self._numbers: dict[str, int] = {}

    def among(self, hashes: np.ndarray) -> np.ndarray:
        return np.isin(hashes, self._repeated)

    def told_apart(self, records: pa.Table, involved: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """Returns the records' new keys, and which to keep. `involved` is what `among` says of them."""
        rows = records.select(["key", "label", "split", "sha1", "uri"]).filter(involved).to_pylist()
        kept, keys = np.ones(len(records), bool), []
        for position, row in zip(np.flatnonzero(involved), rows, strict=True):
            key, version = row["key"], (row["label"], row["split"], row["sha1"] or row["uri"])
            seen = self._versions[key]
            kept[position] = version not in seen
            keys.append(self._numbered(key) if seen and version not in seen else key)
            seen.add(version)
        return pc.replace_with_mask(
            records["key"].combine_chunks(), involved, pa.array(keys, pa.string())
        ), kept

    def _numbered(self, key: str) -> str:
        """Skips a number with which the source has a key of its own."""
        while True:
            self._numbers[key] = self._numbers.get(key, 1) + 1
            wanted = np.uint64(_hash_of(numbered := f"{key} ({self._numbers[key]})"))
            if self._listed.take(self._listed.searchsorted(wanted), mode="clip") != wanted:
                return numbered

    def notes(self) -> list[str]:
        count, first = len(self._versions), next(iter(self._versions), None)
        note = f'{count} keys, such as "{first}", are listed more than once. Exact repeats count once.'
        return [note] if count else []


def hashes_of(keys: pa.ChunkedArray) -> np.ndarray:
    return np.fromiter((_hash_of(key.as_py()) for key in keys), np.uint64, len(keys))


def _hash_of(key: str) -> int:
    """Returns 64 bits that look random and never change."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())


def all_sorted(parts: Iterable[np.ndarray]) -> np.ndarray:
    (hashes := np.concatenate([np.empty(0, np.uint64), *parts])).sort()
    return hashes


def without_excluded(records: pa.Table, lists: Sequence[str], plain: Spelling) -> Selected:
    if not lists:
        return records, []
    kept = records.filter(~are_excluded(records, keys := excluded_keys(lists), plain))
    return kept, [exclusion_note(keys, len(records) - len(kept))]


def exclusion_note(keys: pa.Array, left_out: int) -> str:
    return f"source.exclude lists {counted(len(keys), 'key')}, and left out {counted(left_out, 'picture')}."


def excluded_keys(lists: Sequence[str]) -> pa.Array:
    files = (file for path in lists for file, _ in files_at(path, "source.exclude"))
    return pa.array(sorted({key for file in files for key in _listed_keys(file)}), pa.string())


def are_excluded(records: pa.Table, keys: pa.Array, plain: Spelling) -> np.ndarray:
    if not len(keys):
        return np.zeros(len(records), bool)
    # An apostrophe is how a spreadsheet, or our list of suspects, keeps a cell from being a formula.
    spellings = pa.concat_arrays([keys, pc.utf8_slice_codeunits(keys.filter(pc.starts_with(keys, "'")), 1)])
    return np.asarray(pc.is_in(plain(records["key"]), value_set=plain(spellings)), bool)


def _listed_keys(file: Location) -> list[str]:
    sheet = open_sheet(file, [_KEY])
    if lists_suspects(sheet):
        raise UserError(
            f"source.exclude: {file} is a report's list of suspects, which also has hard pictures with right "
            "labels, and those that are corrected already. Give it to source.corrections instead, and blank "
            'the "label" of each picture to leave out.'
        )
    if sheet.has_header:
        column = choose_columns(sheet.names, {"key": _KEY}, ["key"], file, "source.exclude")["key"]
        cells = [row[0] for _, row in sheet.rows([column])]
    else:
        cells = text_from(file.read_bytes()).content.splitlines()
    return list(filter(None, map(text_of, cells)))


def percentage_of(records: pa.Table, percent: float, labelling: Labelling) -> Selected:
    if percent == 100:
        return records, []
    by_rarest = with_column(records, "label", labelling.rarest(records["label"]))
    share = Percentage([by_rarest], percent)
    return records.filter(share.holds(by_rarest)), [share.note]


class Percentage:
    """A share of each class in each split, rounded up. A larger share holds all of a smaller one."""

    def __init__(self, tables: Iterable[pa.Table], percent: float) -> None:
        parts = defaultdict(list)
        for records in tables:
            for stratum, _, ranks in _strata(records):
                parts[stratum].append(ranks)
        self._highest, kept, total = {}, 0, 0
        for stratum, some in parts.items():
            ranks = all_sorted(some)
            count = max(math.ceil(round(len(ranks) * percent / 100, 9)), 1)
            self._highest[stratum], kept, total = ranks[count - 1], kept + count, total + len(ranks)
        self.note = f"source.percent kept {kept} of {total} pictures."

    def holds(self, records: pa.Table) -> np.ndarray:
        kept = np.zeros(len(records), bool)
        for stratum, rows, ranks in _strata(records):
            kept[rows] = ranks <= self._highest[stratum]
        return kept


def _strata(records: pa.Table) -> Iterator[tuple[tuple[str, str], np.ndarray, np.ndarray]]:
    """Yields each label with a split, its rows, and their keys' hashes."""
    ranks, numbered = hashes_of(records["key"]), records.append_column("row", [np.arange(len(records))])
    strata = numbered.group_by(["label", "split"]).aggregate([("row", "list")])
    for label, split, members in zip(strata["label"], strata["split"], strata["row_list"], strict=True):
        rows = members.values.to_numpy()
        yield (label.as_py(), split.as_py()), rows, ranks[rows]
