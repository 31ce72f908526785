"""The `source` section of a job."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from imagepipeline_data.limits import MAX_CLASSES
from imagepipeline_data.settings import HookSetting, PathSetting, Range, Settings
from imagepipeline_data.sources.commons.settings import ClassName, CommonsSettings
from imagepipeline_data.sources.web.settings import Patterns, WebSettings
from imagepipeline_data.sources.words import label_from
from imagepipeline_data.storage.location import ARCHIVE_SUFFIXES

KINDS = ("folder", "manifest", "table", "tfrecords", "hdf5", "commons", "hook", "synthetic", "reviewed")
SPLIT_KEYS = ("train", "validation", "test")
_KINDS_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet"], "manifest"),
    **dict.fromkeys([".lst", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "manifest"),
    **dict.fromkeys([".tfrecord", ".tfrecords", ".tfrec"], "tfrecords"),
    **dict.fromkeys([".h5", ".hdf5"], "hdf5"),
    ".avro": "table",
    **dict.fromkeys(ARCHIVE_SUFFIXES, "folder"),
}


def kind_of_file(path: str) -> str | None:
    """The kind of source that a file's name suggests."""
    return next((kind for suffix, kind in _KINDS_BY_SUFFIX.items() if path.lower().endswith(suffix)), None)


Paths = Annotated[
    tuple[PathSetting, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


def _known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)  # It refuses a codec that is not for text, such as hex.
        return codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f'"{encoding}" is not an encoding. Give one such as cp1251 or shift_jis.') from None


Encoding = Annotated[str, AfterValidator(_known_encoding)]
OptionalColumn = str | Literal[False] | None
"""A name, or false to pass over a column that has the usual name."""


class FilesSettings(Settings):
    """A source that is kept in some files, whole or split by split."""

    path: Paths = ()
    """Files, folders of them, or patterns such as `part-*.parquet`."""
    train: Paths = ()
    """The training split's files, in place of `path`."""
    validation: Paths = ()
    """The validation split's files. `eval` is another name for it."""
    test: Paths = ()
    """The test split's files."""
    classes: tuple[Annotated[str, AfterValidator(label_from)], ...] = ()
    """The names of numeric labels, in order."""
    first_id: Literal[0, 1] | None = None
    """The number of the first of `classes`. The default is to tell it from the labels."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, dict) and "eval" in value and "validation" not in value:
            return {"validation" if key == "eval" else key: item for key, item in value.items()}
        return {"path": value} if isinstance(value, str | list | tuple) else value

    @model_validator(mode="after")
    def _is_whole_or_split(self) -> Self:
        splits = [name for name in SPLIT_KEYS if getattr(self, name)]
        if self.path and splits:
            raise ValueError(
                f"`path` is all the pictures, so it cannot go with `{splits[0]}`. Rename it `train`."
            )
        if not (self.path or self.train):
            raise ValueError("give `path`, or else `train` with `validation`, `test` or both")
        if self.first_id is not None and not self.classes:
            raise ValueError("`first_id` numbers the names in `classes`. Give those too.")
        if len(set(self.classes)) < len(self.classes):
            twice = next(name for name in self.classes if self.classes.count(name) > 1)
            raise ValueError(f'`classes` has "{twice}" twice. Give each class once.')
        return self


class Columns(Settings):
    """Which column holds what, where the names are not the usual ones."""

    label: str | None = None
    """The column of classes."""
    group: OptionalColumn = None
    """The column that says which pictures are related. `false` for none."""
    split: OptionalColumn = None
    """The column of `train`, `validation` and `test`. `false` for none."""
    weight: OptionalColumn = None
    """The column of weights in the loss. The usual name is `sample_weight`."""


class ManifestColumns(Columns):
    path: str | None = None
    """The column of paths or URLs, which are also the keys."""


class TableColumns(Columns):
    image: str | None = None
    """The column of raw or base64 bytes. A nested field is written with dots."""
    key: OptionalColumn = None
    """The column of keys. Without one, a key is `FILE#ROW`."""
    error: OptionalColumn = None
    """The column that says why a row has no picture."""


Layout = Literal["classes", "splits", "hugging_face", "roboflow", "label_sheet", "sidecars", "containers"]


class FolderSettings(Settings):
    path: PathSetting
    """A folder, or a zip or tar file."""
    layout: Layout | None = None
    """How the folder holds its labels. The default is to recognise it."""
    ignore: Patterns = ()
    """Names or paths to pass over, such as `*_mask.png`."""
    columns: ManifestColumns = Field(default_factory=ManifestColumns)
    """Which column holds what, in the folder's files of labels, splits or groups."""
    encoding: Encoding | None = None
    """The encoding of the names in an archive that does not say, such as a zip from Windows."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class ManifestSettings(FilesSettings):
    root: PathSetting | None = None
    """Where the manifest's relative paths start. The default is its own folder."""
    columns: ManifestColumns = Field(default_factory=ManifestColumns)
    """Which column holds what, where the names are not the usual ones."""
    encoding: Encoding | None = None
    """The encoding of a file that is not Unicode or Windows-1252, such as `cp1251`."""


class TableSettings(FilesSettings):
    columns: TableColumns = Field(default_factory=TableColumns)
    """Which column holds what, where the names are not the usual ones."""


class TfrecordSettings(FilesSettings):
    image: str | None = None
    """The feature that holds a file's bytes or a flat list of pixels."""
    label: str | None = None
    """The feature that holds a name, a number or a one-hot list."""
    group: OptionalColumn = None
    """The feature that says which pictures are related."""
    shape: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width of a flat list of pixels. The default is the record's own, or a square."""
    dtype: Literal["uint8", "uint16", "int16", "float16", "float32", "float64"] = "uint8"
    """The type of pixels that are kept as raw bytes."""
    range: Range = (0, 255)
    """Black and white in a flat list of pixels."""


class Hdf5Settings(FilesSettings):
    images: str | None = None
    """The array of pictures, with channels first, last or absent, or of files' bytes."""
    labels: str | None = None
    """The array of names, numbers or one-hot rows."""
    group: OptionalColumn = None
    """An array beside the labels, which says which pictures are related."""
    weights: str | None = None
    """An array beside the labels, with how much each picture counts in the loss."""
    range: Range | None = None
    """Black and white. The default is to tell them from the array's type and first pictures."""


class SyntheticSettings(Settings):
    pictures: int = Field(600, ge=1, le=10_000_000)
    """How many pictures to draw."""
    classes: int = Field(3, ge=2, le=MAX_CLASSES)
    """How many classes they fall into."""
    seed: int = Field(0, ge=0)
    """Another seed draws other pictures."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {} if value is True else {"pictures": value} if type(value) is int else value


class SourceSettings(Settings):
    folder: FolderSettings | None = None
    """Class folders or another known layout, also in an archive. A bare path will do."""
    manifest: ManifestSettings | None = None
    """A sheet that lists pictures by path or URL, with their labels. A bare path will do."""
    table: TableSettings | None = None
    """Parquet or Avro files that hold the pictures' bytes. A bare path will do."""
    tfrecords: TfrecordSettings | None = None
    """TFRecord files. A bare path will do."""
    hdf5: Hdf5Settings | None = None
    """HDF5 files. A bare path will do."""
    commons: CommonsSettings | None = None
    """Wikimedia Commons categories as classes."""
    hook: HookSetting | None = None
    """A function that yields the pictures."""
    synthetic: SyntheticSettings | None = None
    """Drawn stripes, for trying a cluster. A bare number is how many."""
    reviewed: tuple[ClassName, ...] | None = Field(None, min_length=2, exclude_if=lambda names: names is None)
    """The classes of a model whose only pictures are the picked ones that reviews and corrections label."""

    pixels: TableSettings | None = None
    """A table that has the bytes of a manifest's or Commons' pictures, by key."""
    web: WebSettings = Field(default_factory=WebSettings)
    """How to fetch the pictures that a manifest lists by URL."""
    exclude: Paths = ()
    """Files that list keys to leave out: one a line, or in a column `key`."""
    corrections: Paths = ()
    """Files of `key,label`, or folders of them. A blank label leaves the picture out, and later rows win."""
    unlabelled: Literal["reject", "skip"] = "reject"
    """`skip` trains on the labelled pictures, however few of the source's they are."""
    blanks: Literal["absent", "unknown"] | None = None
    """What a blank cell says of a picture's several labels. The default is to tell it from the sheet."""
    keep: Patterns = ()
    """Classes and keys that are meant as they are, though they look like a slip, a mask or no class."""
    splits: Literal["keep", "ignore"] = "keep"
    """`ignore` pools the source's own splits, so that they are chosen afresh."""
    separator: str | None = Field(None, min_length=1, exclude_if=lambda text: text is None)
    """What stands between a picture's several labels, besides `;`."""
    percent: float = Field(100, gt=0, le=100)
    """How much of each class to use. It goes by a hash of the key, so 50 holds all of 10."""
    rename: dict[ClassName, ClassName] = Field(default_factory=dict)
    """New names for classes, by their old ones. Classes that get one name are merged."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {kind_of_file(value) or "folder": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        given = [kind for kind in KINDS if getattr(self, kind) is not None]
        if not given:
            raise ValueError(
                "say where the pictures are, as in `source: {folder: photos}`. "
                f"The kinds are: {', '.join(KINDS)}."
            )
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each say where the pictures are. Keep one of them.")
        if self.pixels and given[0] not in ("manifest", "commons"):
            raise ValueError(f"`pixels` goes with a manifest or commons. A {given[0]} source has its own.")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes whose order the user gave."""
        where = getattr(self, self.kind)
        return where.classes if isinstance(where, FilesSettings) else self.reviewed or ()

    @property
    def first_path(self) -> str | None:
        """What the source is called on disk, if it is there."""
        where = getattr(self, self.kind)
        if isinstance(where, FilesSettings):
            return (where.path or where.train)[0]
        return self.folder.path if self.folder else None
