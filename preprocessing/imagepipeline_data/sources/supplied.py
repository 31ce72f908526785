"""Pictures that a function of the user's yields. They are kept in the store, as downloads are."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from imagepipeline_data.cache import SEGMENT_BYTES, Cache
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.in_memory import as_files
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.columns import ROLES, labelled_record, roles_for
from imagepipeline_data.sources.hashes import identified
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.storage.layout import DOWNLOADS

_FIELDS = ("image", "key", *ROLES)
_MOST_HELD = 16_384


def list_supplied(reference: str, request: Request) -> Listing:
    return Listing(table_of(supplied_records(reference, request)))


def supplied_records(reference: str, request: Request) -> Iterator[Record]:
    """Holds a segment's worth of pictures at a time."""
    assert request.load_hook
    cache = Cache(request.store, DOWNLOADS.at(request.store, key_of("hook", reference)))
    records, files, size = list[Record](), dict[str, bytes](), 0
    for number, item in enumerate(request.load_hook(reference)()):
        try:
            fields = _fields_of(item)
            cells = {role: fields.get(role) for role in roles_for(request)}
            record = labelled_record(Record(str(fields.get("key", number))), cells, request.labelling)
        except ValueError as error:
            raise UserError(f"source.hook ({reference}), at picture {number}: {error}") from None
        [file] = as_files([fields["image"]])
        records.append(record := identified(record, file))
        if isinstance(file, bytes) and record.sha1:
            files[record.sha1], size = file, size + len(file)
        if size >= SEGMENT_BYTES or len(records) == _MOST_HELD:
            yield from _kept(records, files, cache)
            records, files, size = [], {}, 0
    yield from _kept(records, files, cache)


def _kept(records: list[Record], files: Mapping[str, bytes], cache: Cache) -> Iterator[Record]:
    """Stores the files that the cache lacks, and yields each record with its place there."""
    sha1s = pa.array((record.sha1 for record in records), pa.string())
    with cache.writer() as writer:
        for sha1 in sha1s.take(cache.missing(sha1s)).to_pylist():
            writer.add(sha1, files[sha1])
    for record, place in zip(records, cache.find(sha1s).to_pylist(), strict=True):
        address = {
            "uri": f"{cache.folder}/{place['segment']}",
            "offset": place["offset"],
            "length": place["length"],
        }
        yield record._replace(reader="span", **address) if place["sha1"] else record


def _fields_of(item: Any) -> Mapping[str, Any]:
    if isinstance(item, tuple) and len(item) == 2:
        return {"image": item[0], "label": item[1].tolist() if hasattr(item[1], "tolist") else item[1]}
    if not (isinstance(item, Mapping) and "image" in item):
        raise ValueError(f"yield (picture, label) or a mapping with `image`, not a {type(item).__name__}.")
    for name in item.keys() - set(_FIELDS):
        raise ValueError(f'there is no field "{name}". {did_you_mean(str(name), _FIELDS)}')
    return item
