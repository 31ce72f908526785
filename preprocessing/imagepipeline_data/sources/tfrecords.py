"""TFRecord files of `tf.train.Example`, with encoded pictures or with flat lists of pixels."""

import gzip
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.records import DamagedRecord, decode_example, read_records
from imagepipeline_data.sources.arrays import encode_array
from imagepipeline_data.sources.columns import labelled_record, text_of
from imagepipeline_data.sources.files import SourceFile, find_files, remembered, scan_files
from imagepipeline_data.sources.hashes import identified
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.sources.settings import TfrecordSettings
from imagepipeline_data.storage import Location

_IMAGES = ("image/encoded", "image", "image_raw")
_NUMBERS = ("image/class/label", "label", "class")
_NAMES = ("image/class/text",)
_KEYS = ("image/key", "image/filename", "key", "filename", "file_name")

Example = Mapping[str, Sequence[Any]]


def list_tfrecords(settings: TfrecordSettings, request: Request) -> Listing:
    labels = _label_features(settings) if request.labelled else ()
    question = ("tfrecords", settings.image, labels, settings.shape, settings.range)

    def scan(file: SourceFile) -> pa.Table:
        return remembered(request.store, file, question, lambda: table_of(_records(file, settings, labels)))

    return Listing(scan_files(find_files(settings, "source.tfrecords"), scan))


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


def _records(file: SourceFile, settings: TfrecordSettings, labels: Sequence[str]) -> Iterator[Record]:
    with _open(file.location) as stream:
        for number, (offset, payload) in enumerate(read_records(stream)):
            example = decode_example(payload)
            image = _feature(example, [settings.image] if settings.image else _IMAGES, "image", file)
            layout = image, _shape(example[image], settings, file), settings.range
            key = next((text_of(example[name][0]) for name in _KEYS if example.get(name)), None)
            record = Record(
                key or f"{file.name}#{number}",
                reader="tfrecord",
                uri=file.location.uri,
                offset=offset,
                length=len(payload),
                member=json.dumps(layout),
            )
            if labels:
                record = labelled_record(record, {"label": _label(example, labels, file)})
            yield identified(record, _picture(example, *layout))


def _feature(example: Example, names: Sequence[str], role: str, file: SourceFile) -> str:
    if name := next((name for name in names if name in example), None):
        return name
    raise UserError(
        f'{file.location} has no feature "{names[0]}". {did_you_mean(names[0], example)} '
        f"Name yours in source.tfrecords.{role}."
    )


def _label(example: Example, names: Sequence[str], file: SourceFile) -> Any:
    values = list(example[_feature(example, names, "label", file)])
    if len(values) <= 1:
        return values[0] if values else None
    if values.count(1) == 1 and values.count(0) == len(values) - 1:
        return values.index(1)
    raise UserError(f"{file.location} gives a picture the labels {values[:8]}. A picture has one label.")


def _shape(values: Sequence[Any], settings: TfrecordSettings, file: SourceFile) -> tuple[int, int] | None:
    """Returns the shape of raw pixels, or None for an encoded picture."""
    if settings.shape or not values or isinstance(values[0], bytes):
        return settings.shape
    for channels in (3, 1):
        side = math.isqrt(len(values) // channels)
        if side * side * channels == len(values):
            return side, side
    raise UserError(
        f"{file.location} has pictures of {len(values)} values, which make no square. "
        "Set source.tfrecords.shape to [height, width]."
    )


def _picture(example: Example, feature: str, shape: Any, bounds: Any) -> bytes | UnreadablePicture:
    values = example.get(feature)
    if not values:
        return UnreadablePicture(f'its "{feature}" is empty')
    if shape is None:
        return values[0]
    is_raw = isinstance(values[0], bytes)
    flat = np.frombuffer(values[0], np.uint8) if is_raw else np.array(values[:], np.float32)
    if len(flat) / math.prod(shape) not in (1, 3):
        return UnreadablePicture(f"its {len(flat)} values do not fit source.tfrecords.shape, {list(shape)}")
    return encode_array(flat.reshape(*shape, -1), bounds)
