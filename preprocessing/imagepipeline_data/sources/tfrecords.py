"""TFRecord files of `tf.train.Example`, with encoded pictures or with flat lists of pixels."""

import gzip
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.records import DamagedRecord, decode_example, read_records
from imagepipeline_data.sources.arrays import CHANNELS, encode_array
from imagepipeline_data.sources.columns import Remarks
from imagepipeline_data.sources.files import SourceFile, cached_scan, find_files, scan_files
from imagepipeline_data.sources.groups import is_named_like_a_group
from imagepipeline_data.sources.hashes import identified
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of, with_column
from imagepipeline_data.sources.other_columns import Unused, group_in_files
from imagepipeline_data.sources.settings import TfrecordSettings
from imagepipeline_data.sources.words import text_of
from imagepipeline_data.storage import Location

_IMAGES = ("image/encoded", "image", "image_raw")
_NUMBERS = ("image/class/label", "label", "class")
_NAMES = ("image/class/text",)
_KEYS = ("image/key", "image/filename", "key", "filename", "file_name")
_SIDES = (
    ("image/height", "height", "rows"),
    ("image/width", "width", "cols"),
    ("image/channels", "depth", "channels"),
)
_ENCODED = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF|BM.{4}\0{4}|II\*\0|MM\0\*|P[56]\s\d+\s\d|....ftyp", re.DOTALL
)
_EXAMPLES_LOOKED_AT = 500

Example = Mapping[str, Sequence[Any]]


def list_tfrecords(
    settings: TfrecordSettings,
    request: Request,
    section: str = "source.tfrecords",
    files: Sequence[SourceFile] = (),
) -> Listing:
    """Lists all the source's files, or only `files`."""
    labels = _label_features(settings) if request.labelled else ()
    scan_key = ("tfrecords", settings.image, labels, settings.shape, settings.range, settings.dtype)

    def unused_in(file: SourceFile) -> Unused:
        def rows(names: Sequence[str]) -> Iterator[list[Any]]:
            for example in _first_examples(file, _EXAMPLES_LOOKED_AT):
                label = "\n".join(map(str, example[_feature(example, labels, "label", file)]))
                yield [None, label, *(next(iter(example.get(name, ())), None) for name in names)]

        return Unused(
            [name for one in _first_examples(file, 1) for name in one if is_named_like_a_group(name)], rows
        )

    def scan(file: SourceFile) -> pa.Table:
        asked = (*scan_key, *request.labelling.key, *([group] if group else []))
        return cached_scan(
            request.store, file, asked, lambda: _scan(file, settings, labels, group, request.labelling)
        )

    files = files or find_files(settings, "source.tfrecords")
    remarks = Remarks(section, (), request.precedent)
    group = group_in_files(files, unused_in, settings.group, remarks, request)
    return remarks.beside(scan_files(files, scan))


def _first_examples(file: SourceFile, count: int) -> Iterator[Example]:
    with _open(file.location) as stream:
        yield from (decode_example(payload) for _, payload in itertools.islice(read_records(stream), count))


def read_examples(file: Location, records: Iterable[Record]) -> Iterator[bytes | UnreadablePicture]:
    """Reads the records' pictures. A record's `member` is its layout, as JSON."""
    with _open(file) as stream:
        for record in records:
            stream.seek(record.offset or 0)
            yield _picture(decode_example(stream.read(record.length or 0)), *json.loads(str(record.member)))


def _label_features(settings: TfrecordSettings) -> Sequence[str]:
    if settings.label:
        return [settings.label]
    return _NUMBERS if settings.classes else _NAMES + _NUMBERS


@contextmanager
def _open(file: Location) -> Iterator[BinaryIO]:
    try:
        with file.open() as stream:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if file.name.endswith(".gz") else stream
    except (DamagedRecord, DecodeError, EOFError, gzip.BadGzipFile) as error:
        raise UserError(
            f"source.tfrecords: {file} is not a whole TFRecord file ({error}). Write it again, or leave it "
            "out with a pattern such as *.tfrecord. A compressed file's name must end in .gz."
        ) from None


def _scan(
    file: SourceFile,
    settings: TfrecordSettings,
    labels: Sequence[str],
    group: str | None,
    labelling: Labelling,
) -> pa.Table:
    vectors: list[Sequence[Any]] = []
    records = table_of(_records(file, settings, labels, group, vectors))
    try:
        texts = pa.array(labelling.read_vectors(vectors), pa.string())
    except ValueError as error:
        raise UserError(f"{file.location}: {error}") from None
    return with_column(records, "label", texts) if labels else records


def _records(
    file: SourceFile,
    settings: TfrecordSettings,
    labels: Sequence[str],
    group: str | None,
    vectors: list[Sequence[Any]],
) -> Iterator[Record]:
    """Appends each record's label values to `vectors`, since it takes all of them to tell what they mean."""
    with _open(file.location) as stream:
        for number, (offset, payload) in enumerate(read_records(stream)):
            example = decode_example(payload)
            image = _feature(example, [settings.image] if settings.image else _IMAGES, "image", file)
            layout = image, _shape(example, image, settings, file), settings.range, settings.dtype
            key = next((text_of(example[name][0]) for name in _KEYS if example.get(name)), None)
            record = Record(
                key or f"{file.name}#{number}",
                reader="tfrecord",
                uri=file.location.uri,
                offset=offset,
                length=len(payload),
                member=json.dumps(layout),
            )
            if group:
                values = example[_feature(example, [group], "group", file)]
                record = record._replace(group=text_of(next(iter(values), None)))
            if labels:
                vectors.append(tuple(example[_feature(example, labels, "label", file)]))
            yield identified(record, _picture(example, *layout))


def _feature(example: Example, names: Sequence[str], role: str, file: SourceFile) -> str:
    if name := next((name for name in names if name in example), None):
        return name
    raise UserError(
        f'{file.location} has no feature "{names[0]}". {did_you_mean(names[0], example)} '
        f"Name yours in source.tfrecords.{role}."
    )


def _shape(
    example: Example, feature: str, settings: TfrecordSettings, file: SourceFile
) -> tuple[int, ...] | None:
    """Returns the shape of raw pixels, or None for an encoded picture."""
    values = example[feature]
    if settings.shape or not values:
        return settings.shape
    is_bytes = isinstance(values[0], bytes)
    if is_bytes and _ENCODED.match(values[0]):
        return None
    height, width, depth = (_number(example, names) for names in _SIDES)
    count = len(values[0]) if is_bytes else len(values)
    if height and width and count % (height * width) == 0:
        return (height, width, depth) if depth else (height, width)
    if is_bytes:
        return () if feature == "image_raw" else None
    for channels in (3, 1):
        side = math.isqrt(count // channels)
        if side * side * channels == count:
            return side, side
    raise UserError(
        f"{file.location} has pictures of {count} values, which make no square. "
        "Set source.tfrecords.shape to [height, width]."
    )


def _number(example: Example, names: Sequence[str]) -> int | None:
    values = (example[name][0] for name in names if example.get(name))
    return next((value for value in values if isinstance(value, int) and value > 0), None)


def _picture(
    example: Example, feature: str, shape: Any, bounds: Any, dtype: str = "uint8"
) -> bytes | UnreadablePicture:
    values = example.get(feature)
    if not values:
        return UnreadablePicture(f'its "{feature}" is empty')
    is_bytes = isinstance(values[0], bytes)
    if shape is None:
        return values[0] if is_bytes else UnreadablePicture(f'its "{feature}" holds numbers')
    if not shape:
        return UnreadablePicture("it is no picture file: for raw pixels, set source.tfrecords.shape")
    count = len(values[0]) / np.dtype(dtype).itemsize if is_bytes else len(values)
    if count / math.prod(shape[:2]) not in ({*shape[2:]} & {*CHANNELS} or (1, 3)):
        kind = (
            f" as {dtype}: check source.tfrecords.shape and .dtype"
            if is_bytes
            else " of source.tfrecords.shape"
        )
        return UnreadablePicture(f"its {count:g} values do not fit the shape {list(shape)}{kind}")
    flat = np.frombuffer(values[0], dtype) if is_bytes else np.array(values[:], np.float32)
    return encode_array(flat.reshape(*shape[:2], -1), bounds)
