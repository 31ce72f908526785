"""What the `label` of a record means under each task, from a source's cell to a dataset's manifest.

It is always one text, so that whatever stores, hashes or compares labels works alike for both tasks.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.limits import MAX_CLASSES, MAX_LABELS
from imagepipeline_data.sources.words import label_from, text_of

Labels: TypeAlias = pa.Array | pa.ChunkedArray
SEPARATOR, UNKNOWN = ";", "?"
SET_THE_TASK = "For labels that overlap, set task: multi_label."


class Choices(NamedTuple):
    """A cell that names any number of labels, and those of which it says nothing."""

    present: Sequence[Any]
    unknown: Sequence[Any] = ()


class Members(NamedTuple):
    """Has an element for each label of each picture."""

    rows: np.ndarray
    names: Labels


class TooManyLabels(ValueError):
    pass


class Labelling:
    """One label for a picture, whose text is the name of its class. `SeveralLabels` is the other kind."""

    key: tuple[str, ...] = ()
    """What stands for the task in a key."""
    is_exclusive = True
    """Whether having one label means having no other."""
    most_classes = MAX_CLASSES
    none: str | None = None
    """The text of a picture that has no class. If there is none, such a picture cannot be used."""

    def read(self, cell: Any) -> str | None:
        """Returns None for a blank cell. Raises ValueError for one that makes no sense."""
        if isinstance(cell, Choices):
            if len(cell.present) > 1:
                raise TooManyLabels(f"the picture has several labels, and may have only one. {SET_THE_TASK}")
            cell = next(iter(cell.present), None)
        if isinstance(cell, list | tuple):
            raise ValueError(f"{cell} is not a single value. {SET_THE_TASK}")
        text = text_of(cell)
        return text and label_from(text)

    def read_vectors(self, vectors: Sequence[Sequence[Any]]) -> list[str | None]:
        """Reads a file's lists of values, one for each picture: its labels, or a flag for each class."""

        def read(values: list[Any]) -> str | None:
            if len(values) <= 1:
                return self.read(Choices(values))
            if values.count(1) == 1 and values.count(0) == len(values) - 1:
                return str(values.index(1))
            raise ValueError(f"a picture has the labels {values[:8]}, and may have only one. {SET_THE_TASK}")

        return [read(list(values)) for values in vectors]

    def choices(self, text: str) -> Choices:
        return Choices([text])

    def members(self, labels: Labels) -> Members:
        return Members(np.arange(len(labels)), labels)

    def unknowns(self, labels: Labels) -> Members:
        """Returns the labels of which a picture's text says that they are unknown."""
        return _flattened(labels, lambda text: self.choices(text).unknown)

    def shown(self, text: str) -> str:
        """Returns the text as a page shows it."""
        return text

    def renamed(self, labels: Labels, names: Mapping[str, str | None]) -> Labels:
        """Replaces each label that is in `names`, once: two labels may swap. None takes a label away."""
        at = pc.index_in(labels, pa.array(names.keys(), pa.string()))
        return pc.if_else(at.is_valid(), pa.array(names.values(), pa.string()).take(at), labels)

    def rarest(self, labels: Labels) -> Labels:
        """Returns the class by which each picture is sampled, so that a sample has some of every class."""
        return labels

    def is_scorable(self, labels: Labels, classes: Iterable[str]) -> np.ndarray:
        """Returns whether a model of these classes can be right or wrong about each picture."""
        return np.asarray(pc.is_in(labels, pa.array(classes, pa.string())))

    def merged(self, records: pa.Table) -> pa.Table:
        """Returns the records with one for each picture, if its several records are its several labels."""
        return records


class SeveralLabels(Labelling):
    """The text lists the picture's labels, as in `glass;metal;?paper`, where paper is unknown.

    A picture without a label has `;`, since a blank means in a sheet that nobody has labelled it.
    """

    key = ("multi_label",)
    is_exclusive = False
    most_classes = MAX_LABELS
    none = SEPARATOR

    def read(self, cell: Any) -> str | None:
        if isinstance(cell, str) and cell.lstrip().startswith("["):  # A list, as pandas writes it to CSV.
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = ast.literal_eval(cell.strip())
        if isinstance(cell, np.ndarray):
            cell = cell.tolist()
        if not isinstance(cell, Choices):
            if not isinstance(cell, list | tuple | set) and text_of(cell) is None:
                return None
            cell = Choices(list(cell) if isinstance(cell, list | tuple | set) else [cell])
        present, unknown = ([*filter(None, map(text_of, each))] for each in cell)
        return self._joined([*present, *(UNKNOWN + name for name in unknown)])

    def read_vectors(self, vectors: Sequence[Sequence[Any]]) -> list[str | None]:
        """`[0, 1]` may be two labels or two flags, so it is flags only if every row can be."""
        widths, values = {len(each) for each in vectors}, {value for each in vectors for value in each}
        known = {value for value in values if value == value and value != -1}
        if len(widths) > 1 or widths <= {0, 1} or not known <= {0, 1}:
            return [self.read([value for value in each if value in known]) for each in vectors]
        return [
            self.read(Choices(np.flatnonzero(row == 1).tolist(), np.flatnonzero(row * row != row).tolist()))
            for row in np.array(vectors, float)
        ]

    def choices(self, text: str) -> Choices:
        names = [name for part in text.split(SEPARATOR) if (name := label_from(part))]
        present = {name for name in names if not name.startswith(UNKNOWN)}
        unknown = {name[1:].strip() for name in names if name.startswith(UNKNOWN)} - present - {""}
        return Choices(sorted(present), sorted(unknown))

    def members(self, labels: Labels) -> Members:
        return _flattened(labels, lambda text: self.choices(text).present)

    def shown(self, text: str) -> str:
        return ", ".join(self.choices(text).present) or "nothing"

    def renamed(self, labels: Labels, names: Mapping[str, str | None]) -> Labels:
        def rename(text: str) -> str | None:
            return self.read(
                Choices(*([names.get(name, name) for name in each] for each in self.choices(text)))
            )

        return _mapped(labels, rename, pa.string())

    def rarest(self, labels: Labels) -> Labels:
        counts = {
            each["values"]: each["counts"] for each in pc.value_counts(self.members(labels).names).tolist()
        }
        return _mapped(
            labels,
            lambda text: min(self.choices(text).present, key=counts.__getitem__, default=None),
            pa.string(),
        )

    def is_scorable(self, labels: Labels, classes: Iterable[str]) -> np.ndarray:
        return np.asarray(pc.is_valid(labels))

    def merged(self, records: pa.Table) -> pa.Table:
        """The first record stands for the others. A picture that the user put in two splits stays two."""
        key, sha1, uri, split = (records[name] for name in ("key", "sha1", "uri", "split"))
        place = pc.binary_join_element_wise(key, uri, "\0", null_handling="replace")
        identity = pc.binary_join_element_wise(pc.coalesce(sha1, place), split, "\0", null_handling="replace")
        first = pc.index_in(identity, identity).to_numpy()
        repeated = np.flatnonzero(np.bincount(first)[first] > 1)
        texts: dict[int, list[str]] = defaultdict(list)
        for at, text in zip(
            first[repeated].tolist(), records["label"].take(repeated).to_pylist(), strict=True
        ):
            texts[at] += [text] if text else []
        choices = pa.array([SEPARATOR.join(each) or None for each in texts.values()], pa.string())
        at = pc.index_in(pa.array(first), pa.array(texts.keys(), pa.int32()))
        labels = _mapped(
            pc.coalesce(choices.take(at), records["label"]), lambda text: self._joined([text]), pa.string()
        )
        records = records.set_column(records.schema.get_field_index("label"), "label", labels)
        return records.filter(first == np.arange(len(first)))

    def _joined(self, texts: Sequence[str]) -> str:
        present, unknown = self.choices(SEPARATOR.join(texts))
        return SEPARATOR.join([*present, *(UNKNOWN + name for name in unknown)]) or SEPARATOR


ONE_LABEL, SEVERAL_LABELS = Labelling(), SeveralLabels()


def labelling_of(task: str) -> Labelling:
    return {"single_label": ONE_LABEL, "multi_label": SEVERAL_LABELS}[task]


def _flattened(labels: Labels, names_in: Callable[[str], Sequence[str]]) -> Members:
    lists = _mapped(labels, names_in, pa.list_(pa.string()))
    return Members(np.asarray(pc.list_parent_indices(lists), np.int64), pc.list_flatten(lists))


def _mapped(labels: Labels, function: Callable[[str], Any], kind: pa.DataType) -> Labels:
    """Calls the function once for each distinct text. A null stays null."""
    texts = pc.unique(labels).drop_null()
    return pa.array(map(function, texts.to_pylist()), kind, size=len(texts)).take(pc.index_in(labels, texts))
