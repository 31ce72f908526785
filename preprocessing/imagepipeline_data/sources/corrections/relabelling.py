"""Applies the rounds of corrections to a source's records, and then a review's decisions."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.class_names import to_keep
from imagepipeline_data.sources.corrections.matching import Places, matched
from imagepipeline_data.sources.corrections.reviews import Given, settled, summed_up
from imagepipeline_data.sources.corrections.rounds import SETTING, Round, Row, read_round, round_files
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.identities import Identifier
from imagepipeline_data.sources.labelling import Choices, Labelling
from imagepipeline_data.sources.labels import classes_of
from imagepipeline_data.sources.listing import CORRECTED_SCHEMA, Listing, Request, with_column
from imagepipeline_data.sources.settings import SourceSettings
from imagepipeline_data.sources.words import without_apostrophe

_FEW = 5
"""Fewer rows than this may all be of pictures that have since left the source."""
_BY_CONTENT = " A row with a sha1 needs a file of just that content. If the file was edited, clear that cell."


def with_corrections(
    records: pa.Table,
    settings: SourceSettings,
    identifier: Identifier,
    numbered: Mapping[str, str],
    request: Request,
) -> Listing:
    """`numbered` has the name for each numeric label, if the source names its classes."""
    labelling, rename = request.labelling, settings.rename
    rounds = [read_round(file, labelling) for file in round_files(settings.corrections)]
    if not (rounds or request.reviewed):
        return Listing(records)
    classes = settings.reviewed or classes_of(records, f"source.{settings.kind}", labelling)
    names = _ClassNames(classes, rename, numbered)
    decisions = request.reviewed({rename.get(each, each) for each in classes}) if request.reviewed else ()
    records, (*places, decided) = matched(records, rounds, decisions, identifier)
    last, listing = _by_rounds(records, rounds, places, names, settings, labelling)

    met = sorted({at for some in decided for at in some})
    own = records["label"].take(pa.array(met, pa.int64())).to_pylist()
    given = [last.get(at, label) for at, label in zip(met, own, strict=True)]
    given = labelling.renamed(pa.array(given, pa.string()), rename).to_pylist()
    before = {at: Given(label, bool(last.get(at))) for at, label in zip(met, given, strict=True)}
    chosen, reviewed, lapsed = settled(records, decisions, decided, before)
    labels = labelling.renamed(pa.array(chosen.values(), pa.string()), names.swapped).to_pylist()
    last |= zip(chosen, labels, strict=True)

    in_use = {name for label in {*last.values()} if label for name in labelling.choices(label).present}
    slips = (doubt for name, doubt in names.slips.items() if name in in_use and not request.is_as_meant(name))
    notes, warnings = summed_up(reviewed, lapsed)
    confirmed = records["key"].take(pa.array([at for at, label in last.items() if label], pa.int64()))
    return replace(
        listing.warning_of(*warnings).doubting(*slips),
        records=_relabelled(records, last),
        notes=(*listing.notes, *notes),
        confirmed=tuple(confirmed.to_pylist()),
        reviewed=reviewed,
    )


def _by_rounds(
    records: pa.Table,
    rounds: Sequence[Round],
    places: Sequence[Places],
    names: "_ClassNames",
    settings: SourceSettings,
    labelling: Labelling,
) -> tuple[dict[int, str | None], Listing]:
    """Returns the new label at each place that a round means, and a listing that tells of them.

    Of two rounds, the later one wins.
    """
    if not rounds:
        return {}, Listing(records)
    first: dict[int, str | None] = {}  # For a picture that only the rounds have labelled.
    last: dict[int, str | None] = {}
    sha1s: dict[int, str | None] = {}
    warnings: list[str] = []
    for one, found in zip(rounds, places, strict=True):
        warnings += _doubts_about(one, found, records)
        has_repeats = any(row.is_repeated for row in one.rows)
        for row, at in ((row, at) for row, some in zip(one.rows, found, strict=True) for at in some):
            if row.suggested and not (one.is_picked or one.is_tasks):
                key, now = records["key"][at].as_py(), last.get(at, records["label"][at].as_py())
                if _was_overtaken(row, key, now, settings.rename, has_repeats):
                    continue
            if row.label:
                place = f"{one.file.name}, {row.place}"
                meant = ([names.of(name, place) for name in each] for each in labelling.choices(row.label))
                last[at] = label = labelling.read(Choices(*meant))
                first.setdefault(at, label)
                sha1s[at] = row.sha1
            elif not one.is_tasks and not (one.is_picked and at in last):
                last[at], sha1s[at] = None, row.sha1

    touched = records.select(["key", "label"]).take(pa.array(last, pa.int64())).to_pylist()
    changes = [
        {"key": record["key"], "label": last[at], "sha1": sha1s[at]}
        for at, record in zip(last, touched, strict=True)
        if last[at] != (record["label"] or first.get(at))
    ]
    labelled = sum(bool(new and not old["label"]) for old, new in zip(touched, last.values(), strict=True))
    dropped = sum(change["label"] is None for change in changes)
    note = (
        f"{SETTING} labelled {counted(labelled, 'picture')}, relabelled {len(changes) - dropped:,} "
        f"and left out {dropped:,}."
    )
    return last, Listing(
        records,
        (note, *names.notes.values()),
        warnings=tuple(warnings),
        doubts=tuple(doubt for one in rounds for doubt in one.doubts),
        corrected=pa.Table.from_pylist(changes, CORRECTED_SCHEMA),
    )


def _was_overtaken(
    row: Row, key: str, label: str | None, rename: Mapping[str, str], has_repeats: bool
) -> bool:
    """Whether a suspect's row merely has its old label, though its file does not say which rows were edited.

    The picture now has this key and label. Either it has left the folder that the row's label names, or the
    source has come to agree with the suggestion, which it did not when the list was made. The second shows
    nothing in a list that repeats earlier rounds, where the row's label may be one of their corrections.
    """
    if row.label in (None, row.suggested):
        return False
    old, new = ({rename.get(name, name) for name in each.split("/")[:-1]} for each in (row.key, key))
    if row.label in old - new:
        return True
    is_unmoved_in_folder = key == row.key and row.suggested in new
    return not (has_repeats or is_unmoved_in_folder) and rename.get(label or "", label) == row.suggested


def _relabelled(records: pa.Table, labels: Mapping[int, str | None]) -> pa.Table:
    """Gives the records at these places their labels, and drops those whose label is None."""
    choices = pa.chunked_array([*records["label"].chunks, pa.array(labels.values(), pa.string())])
    chosen, kept = np.arange(len(records)), np.ones(len(records), bool)
    chosen[list(labels)] = len(records) + np.arange(len(labels))
    kept[[at for at, label in labels.items() if label is None]] = False
    return with_column(records, "label", choices.take(chosen)).filter(kept)


def _doubts_about(one: Round, places: Places, records: pa.Table) -> Iterator[str]:
    name, labelled = one.file.name, [row for row in one.rows if row.label]
    if one.is_picked and not labelled:
        yield f'{name} has no labels yet. Fill in its column "label".'
    is_plain = not (one.is_picked or one.is_tasks)
    meant = [(row, found) for row, found in zip(one.rows, places, strict=True) if row.label or is_plain]
    if strays := [row for row, found in meant if not found]:
        example = f'such as "{strays[0].path or strays[0].key}" in {strays[0].place}'
        by_content = _BY_CONTENT if strays[0].sha1 else ""
        if len(strays) == len(meant) and len(labelled) >= _FEW and len(records):
            raise UserError(
                f"{SETTING}: no row of {one.file} matches a picture, {example}. The source's keys look like "
                f'"{records["key"][0]}". Any other picture needs a column "path" that leads to its file.'
                + by_content
            )
        yield (
            f"{len(strays):,} of the {len(meant):,} corrections in {name} match no picture, {example}. "
            f"Fix or delete those rows.{by_content}"
        )
    seen: dict[int, str | None] = {}
    for row, at in ((row, at) for row, found in meant for at in found):
        if seen.setdefault(at, row.label) != row.label:
            yield f'{name} has several labels for "{row.key}", as in {row.place}. The last one counts.'
            return


class _ClassNames:
    """Turns a label that a person typed into the source's own label, which `rename` has yet to change."""

    def __init__(self, classes: Collection[str], rename: Mapping[str, str], numbered: Mapping[str, str]):
        # Sheets show the model's names. So where two classes swap, a name means the class that will have it.
        self.swapped = {new: old for old, new in rename.items() if new in rename}
        own = {name: name for name in (*classes, *rename, *rename.values())}
        self._known = {**numbered, **own, **self.swapped}
        self._alike = defaultdict(set)
        for name in self._known:
            self._alike[_loosely(name)].add(name)
        self.notes: dict[str, str] = {}
        self.slips: dict[str, Doubt] = {}

    def of(self, label: str, place: str) -> str:
        for name in (label, without_apostrophe(label)):
            if name in self._known:
                return self._known[name]
        if len(alike := self._alike[_loosely(name)]) == 1:
            [meant] = alike
            self.notes.setdefault(name, f'{SETTING}: "{name}" was taken for "{meant}".')
            return self._known[meant]
        if near := difflib.get_close_matches(name, self._known, n=1, cutoff=0.75):
            problem = f'{place}: "{name}" is a new class. Did you mean "{near[0]}"?'
            ways = [("If it is a slip", "correct that row"), to_keep([name])]
            self.slips[name] = Doubt(f"class:{name}", problem, ways)
        else:
            self.notes[name] = f'{SETTING} brings the class "{name}".'
        self._known[name] = name
        alike.add(name)
        return name


def _loosely(label: str) -> str:
    """What survives a spreadsheet, which capitalises words and makes the number 7 of `007` and `7.0`."""
    label = unicodedata.normalize("NFKC", label).casefold()
    return str(int(number[1])) if (number := re.fullmatch(r"(\d{1,18})([.,]0+)?", label)) else label
