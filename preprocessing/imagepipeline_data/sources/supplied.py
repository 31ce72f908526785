"""Pictures that a function of the user's yields. They are kept in the store, as downloads are."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.images.in_memory import as_files
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.columns import ROLES, labelled_record, roles_for
from imagepipeline_data.sources.hashes import identified
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of, with_column
from imagepipeline_data.storage.layout import DOWNLOADS

_FIELDS = ("image", "key", *ROLES)


def list_supplied(hook: Callable[[], Iterable[Any]], reference: str, request: Request) -> Listing:
    cache = Cache(request.store, DOWNLOADS.at(request.store, key_of("hook", reference)))
    stored = set(cache.index()["sha1"].to_pylist())

    def kept(number: int, item: Any) -> Record:
        try:
            fields = _fields_of(item)
            cells = {role: fields.get(role) for role in roles_for(request)}
            record = labelled_record(Record(""), cells, request.labelling)
        except ValueError as error:
            raise UserError(f"source.hook ({reference}), at picture {number}: {error}") from None
        [file] = as_files([fields["image"]])
        record = identified(record._replace(key=str(fields.get("key", number))), file)
        if isinstance(file, bytes) and record.sha1 and not record.error and record.sha1 not in stored:
            writer.add(record.sha1, file)
            stored.add(record.sha1)
        return record

    with cache.writer() as writer:
        records = table_of(kept(*each) for each in enumerate(hook()))
    places = cache.find(records["sha1"])
    uris = pc.binary_join_element_wise(pa.scalar(cache.folder.uri), places["segment"], "/")
    readers = pc.if_else(uris.is_valid(), "span", records["reader"])
    columns = {"reader": readers, "uri": uris, "offset": places["offset"], "length": places["length"]}
    for name, values in columns.items():
        records = with_column(records, name, values)
    return Listing(records)


def _fields_of(item: Any) -> Mapping[str, Any]:
    if isinstance(item, tuple) and len(item) == 2:
        return {"image": item[0], "label": item[1].tolist() if hasattr(item[1], "tolist") else item[1]}
    if not (isinstance(item, Mapping) and "image" in item):
        raise ValueError(f"yield (picture, label) or a mapping with `image`, not a {type(item).__name__}.")
    for name in item.keys() - set(_FIELDS):
        raise ValueError(f'there is no field "{name}". {did_you_mean(str(name), _FIELDS)}')
    return item
