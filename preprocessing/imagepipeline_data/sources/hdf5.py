"""HDF5 files with one array of pictures and one of labels."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.colour import bright_level
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.limits import MAX_PIXELS
from imagepipeline_data.sources.arrays import CHANNELS, encode_array
from imagepipeline_data.sources.columns import labelled_record, plain_name
from imagepipeline_data.sources.files import SourceFile, find_files, remembered, scan_files
from imagepipeline_data.sources.hashes import identified
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.sources.settings import Hdf5Settings
from imagepipeline_data.storage import Location

_USUAL = {"images": ("images", "image", "x", "data"), "labels": ("labels", "label", "y", "targets")}
_SAMPLED_VALUES = 1 << 22
_CHUNK_CACHE_BYTES = 64 << 20  # A compressed chunk that does not fit is inflated again for each picture.


def list_hdf5(settings: Hdf5Settings, request: Request) -> Listing:
    question = ("hdf5", settings.images, settings.labels, settings.range, request.labelled)

    def scan(file: SourceFile) -> pa.Table:
        records = _records(file, settings, request.labelled)
        return remembered(request.store, file, question, lambda: table_of(records))

    return Listing(scan_files(find_files(settings, "source.hdf5"), scan))


def read_arrays(file: Location, records: Iterable[Record]) -> Iterator[bytes | UnreadablePicture]:
    """A record's `member` is the array's name and range, as JSON."""
    with _open(file) as content:
        arrays: dict[str, h5py.Dataset] = {}  # Each keeps its chunk cache for as long as it is open.
        for record in records:
            name, bounds = json.loads(str(record.member))
            if name not in arrays:
                arrays[name] = _array(content, name, "images", file)
            yield _picture(arrays[name][record.offset], bounds)


@contextmanager
def _open(file: Location) -> Iterator[h5py.File]:
    with file.open() as stream:
        try:
            with h5py.File(stream, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as content:
                yield content
        except (OSError, IndexError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"source.hdf5: {file} is not a whole HDF5 file ({error}).") from None


def _records(file: SourceFile, settings: Hdf5Settings, labelled: bool) -> Iterator[Record]:
    with _open(file.location) as content:
        images = _array(content, settings.images, "images", file.location)
        bounds = _bounds(images, settings, file.location)
        labels = _labels(content, settings, len(images), file.location) if labelled else None
        member = json.dumps([images.name, bounds])
        for row in range(len(images)):
            record = Record(
                f"{file.name}#{row}", reader="hdf5", uri=file.location.uri, offset=row, member=member
            )
            if labels is not None:
                record = labelled_record(record, {"label": labels[row]})
            yield identified(record, _picture(images[row], bounds))


def _array(content: h5py.File, chosen: str | None, role: str, file: Location) -> h5py.Dataset:
    present: list[str] = []
    content.visititems(lambda name, item: present.append(name) if getattr(item, "ndim", 0) else None)
    names = [chosen.strip("/")] if chosen else _USUAL[role]
    matches = (one for name in names for one in present if plain_name(one) == plain_name(name))
    if found := names[0] if names[0] in present else next(matches, None):
        return content[found]
    raise UserError(
        f'{file} has no array "{names[0]}". {did_you_mean(names[0], present)} '
        f"Name yours in source.hdf5.{role}."
    )


def _labels(content: h5py.File, settings: Hdf5Settings, count: int, file: Location) -> Sequence[Any]:
    array = _array(content, settings.labels, "labels", file)
    labels = array[()]
    if labels.size == count:
        return labels.ravel().tolist()
    if labels.ndim == 2 and len(labels) == count and ((labels != 0).sum(axis=1) == 1).all():
        return labels.argmax(axis=1).tolist()
    raise UserError(
        f'source.hdf5.labels: "{array.name}" in {file} has shape {array.shape}. '
        f"Give one label, or one one-hot row, for each of the {count} pictures."
    )


def _bounds(images: h5py.Dataset, settings: Hdf5Settings, file: Location) -> tuple[float, float] | None:
    """Black and white, or None for an array of files' bytes."""
    if images.ndim == 1 and h5py.check_vlen_dtype(images.dtype) == np.uint8:
        return None
    shape, size = images.shape[1:], int(np.prod(images.shape[1:]))
    is_picture = len(shape) == 2 or (len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS))
    if not is_picture or images.dtype.kind not in "uif" or not 0 < size <= MAX_PIXELS:
        raise UserError(
            f'source.hdf5.images: "{images.name}" in {file} has shape {images.shape} of {images.dtype}. '
            f"Give numbers as [pictures, height, width, channels], with up to {MAX_PIXELS:,} in a picture."
        )
    if settings.range:
        return settings.range
    if images.dtype == np.uint8:
        return 0, 255
    sample = images[: max(1, _SAMPLED_VALUES // size)]
    highest = bright_level(sample) if sample.dtype.kind == "f" else sample.max(initial=0)
    return 0, 1 if highest <= 1.25 else 255 if highest <= 320 else 65535


def _picture(values: np.ndarray, bounds: Any) -> bytes | UnreadablePicture:
    if bounds is None:
        return values.tobytes()
    values = np.atleast_3d(values)
    return encode_array(values if values.shape[2] in CHANNELS else np.moveaxis(values, 0, -1), bounds)
