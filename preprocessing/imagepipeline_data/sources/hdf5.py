"""HDF5 files with an array of pictures, and one of labels in the same file or in a second."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.depth import band_of, bright_level
from imagepipeline_data.images.framing import Band, Bounds
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.limits import MAX_PIXELS
from imagepipeline_data.sources.arrays import CHANNELS, encode_array
from imagepipeline_data.sources.columns import Remarks, column_among, labelled_record
from imagepipeline_data.sources.files import SourceFile, cached_scan, find_files, scan_files
from imagepipeline_data.sources.groups import is_named_like_a_group
from imagepipeline_data.sources.hashes import identified, stamp_of
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.sources.other_columns import Unused, group_in_files
from imagepipeline_data.sources.settings import Hdf5Settings
from imagepipeline_data.storage import Location

_USUAL = {"images": ("images", "image", "x", "data"), "labels": ("labels", "label", "y", "targets")}
_IMAGES_IN_A_NAME = re.compile(f"(?<![a-z])({'|'.join(_USUAL['images'])})(?![a-z])", re.IGNORECASE)
_SAMPLED_VALUES = 1 << 22
_CHUNK_CACHE_BYTES = 64 << 20  # A compressed chunk that does not fit is inflated again for each picture.


def list_hdf5(
    settings: Hdf5Settings, request: Request, section: str = "source.hdf5", files: Sequence[SourceFile] = ()
) -> Listing:
    files = list(files or find_files(settings, "source.hdf5"))
    only_labels = [file for file in files if _has_only_labels(file.location, settings)]
    files = [file for file in files if file not in only_labels] or files
    remarks = Remarks(section, (), request.precedent)

    def unused_in(file: SourceFile) -> Unused:
        with _open(file.location) as content:
            count = len(_array(content, settings.images, "images", file.location))
        with _open(place := _file_of_labels(file, files, only_labels, settings)) as content:
            names = [
                name
                for name in _arrays(content)
                if content[name].size == count and is_named_like_a_group(name)
            ]
            columns = {name: _groups(content, name, count, place) for name in names}
            labels = _labels(content, settings, count, place, request.labelling) if names else ()
        return Unused(
            names, lambda some: zip([None] * count, labels, *map(columns.__getitem__, some), strict=True)
        )

    def scan(file: SourceFile) -> pa.Table:
        scan_key: list[object] = ["hdf5", settings.images, settings.labels, settings.range, request.labelled]
        labels = _file_of_labels(file, files, only_labels, settings) if request.labelled else None
        if labels and labels != file.location and (entry := labels.stat()):
            remarks.notes.add(f"Read the labels of {file.name} from {labels.name}.")
            scan_key += labels.uri, stamp_of(entry)
        scan_key += [settings.weights] if settings.weights else []
        scan_key += ["group", group] if group else []
        scan_key += request.labelling.key
        records = _records(file, labels, settings, group, request)
        return cached_scan(
            request.store, file, (*scan_key, *(request.range or ())), lambda: table_of(records)
        )

    group = group_in_files(files, unused_in, settings.group, remarks, request)
    return remarks.beside(scan_files(files, scan))


def count_pictures(file: Location, settings: Hdf5Settings) -> int:
    if _has_only_labels(file, settings):
        return 0
    with _open(file) as content:
        return len(_array(content, settings.images, "images", file))


def read_arrays(file: Location, records: Iterable[Record]) -> Iterator[bytes | UnreadablePicture]:
    return itertools.starmap(_picture, _values(file, records))


def bands_of(records: Iterable[Record]) -> Iterator[Band]:
    """Measures the deep ones among these pictures, since `read_arrays` gives them in eight bits."""
    for uri, some in itertools.groupby(records, lambda record: str(record.uri)):
        for values, bounds in _values(Location.parse(uri), some):
            if values.dtype != np.uint8:
                with suppress(UnreadablePicture):
                    yield band_of(_channels_last(values))._replace(white=bounds[1])


def _values(file: Location, records: Iterable[Record]) -> Iterator[tuple[np.ndarray, Any]]:
    """A record's `member` is the array's name and range, as JSON."""
    with _open(file) as content:
        arrays: dict[str, h5py.Dataset] = {}  # Each keeps its chunk cache for as long as it is open.
        for record in records:
            name, bounds = json.loads(str(record.member))
            if name not in arrays:
                arrays[name] = _array(content, name, "images", file)
            yield arrays[name][record.offset], bounds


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


def _has_only_labels(file: Location, settings: Hdf5Settings) -> bool:
    with _open(file) as content:
        return _find(content, settings.images, "images") is None and bool(
            _find(content, settings.labels, "labels")
        )


def _file_of_labels(
    file: SourceFile, files: list[SourceFile], only_labels: list[SourceFile], settings: Hdf5Settings
) -> Location:
    """The file itself, its twin as `train_y.h5` is that of `train_x.h5`, or the only other in its split."""
    with _open(file.location) as content:
        if _find(content, settings.labels, "labels"):
            return file.location
    if words := list(_IMAGES_IN_A_NAME.finditer(name := file.location.name)):
        for word in (*_USUAL["labels"], "Y"):
            twin = file.location.parent / (name[: words[-1].start()] + word + name[words[-1].end() :])
            if twin.exists():
                return twin
    pictures, labels = ([each for each in some if each.split == file.split] for some in (files, only_labels))
    if len(pictures) == len(labels) == 1:
        return labels[0].location
    if labels:
        raise UserError(
            f"source.hdf5: it is not clear which file has the labels of {file.name}. "
            "Name each pair alike, as in train_x.h5 and train_y.h5."
        )
    return file.location


def _records(
    file: SourceFile,
    file_of_labels: Location | None,
    settings: Hdf5Settings,
    group: str | None,
    request: Request,
) -> Iterator[Record]:
    with _open(file.location) as content:
        images, labels = _array(content, settings.images, "images", file.location), None
        weights: Sequence[Any] = [None] * len(images) if file_of_labels else ()
        groups = weights
        bounds = _bounds(images, settings, request.range, file.location)
        if file_of_labels:
            with _open(file_of_labels) as other:
                labels = _labels(other, settings, len(images), file_of_labels, request.labelling)
                if settings.weights:
                    weights = _weights(other, settings.weights, len(images), file_of_labels)
                if group:
                    groups = _groups(other, group, len(images), file_of_labels)
        member = json.dumps([images.name, bounds])
        for row in file.rows or range(len(images)):
            record = Record(
                f"{file.name}#{row}", reader="hdf5", uri=file.location.uri, offset=row, member=member
            )
            if labels is not None:
                cells = {"label": labels[row], "weight": weights[row], "group": groups[row]}
                record = labelled_record(record, cells, request.labelling)
            yield identified(record, _picture(images[row], bounds))


def _arrays(content: h5py.File) -> list[str]:
    present: list[str] = []
    content.visititems(lambda name, item: present.append(name) if getattr(item, "ndim", 0) else None)
    return present


def _find(content: h5py.File, chosen: str | None, role: str) -> str | None:
    present, names = _arrays(content), [chosen.strip("/")] if chosen else _USUAL[role]
    return names[0] if names[0] in present else column_among(present, names)


def _array(content: h5py.File, chosen: str | None, role: str, file: Location) -> h5py.Dataset:
    if found := _find(content, chosen, role):
        return content[found]
    name = chosen or _USUAL[role][0]
    raise UserError(
        f'{file} has no array "{name}". {did_you_mean(name, _arrays(content))} '
        f"Name yours in source.hdf5.{role}."
    )


def _labels(
    content: h5py.File, settings: Hdf5Settings, count: int, file: Location, labelling: Labelling
) -> Sequence[Any]:
    array = _array(content, settings.labels, "labels", file)
    labels = array[()]
    if labels.size == count:
        return labels.ravel().tolist()
    where = f'source.hdf5.labels: "{array.name}" in {file} has shape {array.shape}'
    if labels.ndim != 2 or len(labels) != count:
        raise UserError(f"{where}. Give one label, or one one-hot row, for each of the {count} pictures.")
    if labels.dtype.kind in "uif" and len(marks := np.unique(labels[labels != 0])) == 1 and marks > 0:
        labels = labels // marks  # As in a mask of 0 and 255.
    try:
        return labelling.read_vectors(labels.tolist())
    except ValueError as error:
        raise UserError(f"{where}, which is not one-hot: {error}") from None


def _groups(content: h5py.File, name: str, count: int, file: Location) -> Sequence[Any]:
    if (groups := _array(content, name, "group", file)).size != count:
        raise UserError(
            f'source.hdf5.group: "{name}" in {file} must have a value for each of the {count} pictures.'
        )
    return groups[()].ravel().tolist()


def _weights(content: h5py.File, name: str, count: int, file: Location) -> Sequence[float]:
    weights = _array(content, name, "weights", file)[()]
    if weights.size != count or weights.dtype.kind not in "buif" or ((weights < 0) | (weights >= 1e30)).any():
        raise UserError(
            f'source.hdf5.weights: "{name}" in {file} must have a number of 0 or more for each of the '
            f"{count} pictures. NaN counts as 1."
        )
    return weights.astype(float).ravel().tolist()


def _bounds(
    images: h5py.Dataset, settings: Hdf5Settings, deep: Bounds | None, file: Location
) -> Bounds | None:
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
    if deep:
        return deep
    sample = images[: max(1, _SAMPLED_VALUES // size)]
    highest = bright_level(sample) if sample.dtype.kind == "f" else sample.max(initial=0)
    return 0, 1 if highest <= 1.25 else 255 if highest <= 320 else 65535


def _picture(values: np.ndarray, bounds: Any) -> bytes | UnreadablePicture:
    return values.tobytes() if bounds is None else encode_array(_channels_last(values), bounds)


def _channels_last(values: np.ndarray) -> np.ndarray:
    values = np.atleast_3d(values)
    return values if values.shape[2] in CHANNELS else np.moveaxis(values, 0, -1)
