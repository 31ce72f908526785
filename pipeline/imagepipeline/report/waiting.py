"""The pictures of a run that wait for a person, with where each is: all that `review` needs of the run."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.evaluations import PREDICTIONS, SUSPECTS
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.sources.dialects.suspects import EARLIER_ROUND
from imagepipeline_data.sources.labelling import Labelling, labelling_of
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.outputs import Output

Reason = Literal["round", "held back", "suspect", "test", "example", "earlier"]
"""Why a picture is shown. An `earlier` one has been decided about already."""

_MOST = 2000
"""Of one reason. Each run lists those that come next."""
_MISTAKES = 100
EXAMPLES_OF_A_CLASS = 3
_FACTS = b"facts"
_CHOSEN = pa.schema([(name, pa.string()) for name in ("key", "reason", "suggested")])
_COLUMNS = ["key", "label", "sha1", "split", *ADDRESS_COLUMNS]


class WaitingFacts(Document):
    task: str
    classes: list[str]
    rename: dict[str, str]
    image: Recipe

    @classmethod
    def of(cls, waiting: pa.Table) -> "WaitingFacts":
        return cls.model_validate_json(waiting.schema.metadata[_FACTS])


def waiting_in(run: Run, sheets: Output | None) -> pa.Table:
    """Returns records with a `reason` and any `suggested` label, the most urgent of each reason first.

    `sheets` has the CSV files of the run's evaluation, if it got that far.
    """
    job, dataset, reviewed = run.job, Dataset.open(run.output("preprocess")), run.reviewed()
    labelling, settled = labelling_of(job.task), {*reviewed["key"].to_pylist()}
    held_back = [
        (row["key"], "held back", row["predicted"]) for row in dataset.held_back()[:_MOST].to_pylist()
    ]
    suspects = (
        (row["key"], "suspect", row["suggested"])
        for row in _rows(sheets, SUSPECTS)
        if row["split"] != EARLIER_ROUND and row["key"] not in settled
    )
    mistakes = (key for key in _mistakes(sheets, labelling, {*dataset.classes}) if key not in settled)
    # In the order of their keys, since the order of the scores would be a suggestion too.
    tests = [(key, "test", None) for key in sorted(islice(mistakes, _MISTAKES))]
    rows = [*held_back, *islice(suspects, _MOST), *tests]
    rows += [(key, "example", None) for key in _examples(dataset, labelling, [row[0] for row in rows])]

    chosen = pa.Table.from_pylist([dict(zip(_CHOSEN.names, row, strict=True)) for row in rows], _CHOSEN)
    records = run.pictures([*_COLUMNS, "test_set"]).filter(pc.field("test_set").is_null()).select(_COLUMNS)
    listed = records.take(pc.index_in(chosen["key"], records["key"]))
    for name in _CHOSEN.names[1:]:
        listed = listed.append_column(name, chosen[name])
    earlier = reviewed.select(_COLUMNS).append_column("reason", pa.repeat("earlier", len(reviewed)))
    table = pa.concat_tables([listed.filter(listed["sha1"].is_valid()), earlier], promote_options="default")
    facts = WaitingFacts(task=job.task, classes=dataset.classes, rename=job.source.rename, image=job.image)
    return table.replace_schema_metadata({_FACTS: json.dumps(facts.as_json())})


def _rows(sheets: Output | None, name: str) -> Iterator[dict[str, str]]:
    text = sheets.read_bytes(name).decode("utf-8-sig") if sheets and sheets.has(name) else ""
    for row in csv.DictReader(io.StringIO(text, newline="")):
        yield {column: without_apostrophe(cell) for column, cell in row.items()}


def _mistakes(sheets: Output | None, labelling: Labelling, classes: set[str]) -> list[str]:
    """Returns the keys of the test split's mistakes, the surest first. A withheld answer is none."""
    sureness = {}
    for row in _rows(sheets, PREDICTIONS):
        (has, unknown), said = labelling.choices(row["label"]), {*labelling.choices(row["predicted"]).present}
        if not row["test_set"] and said <= classes and (wrong := (said ^ {*has}) - {*unknown}):
            # With several labels each has a score, and the one that is most wrong counts.
            errors = (abs((name in has) - float(row[f"score:{name}"])) for name in wrong)
            sureness[row["key"]] = float(row["score"]) if "score" in row else max(errors)
    return sorted(sureness, key=lambda key: -sureness[key])


def _examples(dataset: Dataset, labelling: Labelling, doubted: list[str]) -> list[str]:
    """The manifest is shuffled, so a class's first pictures are a fair sample.

    Those with the fewest labels come first, since they show best what one label means.
    """
    train = dataset.split("train", ["key", "label"])
    train = train.filter(pc.invert(pc.is_in(train["key"], pa.array(doubted, pa.string()))))
    counts = np.bincount(labelling.members(train["label"]).rows, minlength=len(train))
    train = train.take(np.argsort(counts, kind="stable"))
    rows, names = labelling.members(train["label"])
    members = pa.table({"name": names, "row": rows}).group_by("name", use_threads=False)
    firsts = pc.list_slice(members.aggregate([("row", "list")])["row_list"], 0, EXAMPLES_OF_A_CLASS)
    return train["key"].take(np.unique(pc.list_flatten(firsts))).to_pylist()
