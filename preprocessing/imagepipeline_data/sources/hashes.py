"""Gives each file its identity. A file whose stamp is unchanged is not read again."""

import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.limits import too_many_bytes
from imagepipeline_data.progress import progress
from imagepipeline_data.sources.listing import Record, with_column
from imagepipeline_data.storage import Entry, Location, Store
from imagepipeline_data.storage.documents import encode_table, read_table
from imagepipeline_data.storage.filesystem import BadMember
from imagepipeline_data.storage.layout import HASHES

_THREADS = 8
_FILES_PER_TASK = 64
_FILES_PER_SEGMENT = 16_384  # The most work that a kill can lose.
_SPARE_SEGMENTS = 16
_SCHEMA = pa.schema([("file", pa.binary()), ("sha1", pa.string())])


def sha1_of(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def stamp_of(entry: Entry) -> str:
    """What changes when a file does. A record keeps it in `member`. S3 gives times only to the second."""
    return f"{entry.size}:{entry.tag or entry.modified_ns}"


def file_record(key: str, label: str | None, uri: str, entry: Entry | None, split: str | None) -> Record:
    """A picture that is a whole file, still without its `sha1`."""
    if entry is None:
        return Record(key, label, error=f"{uri} does not exist", split=split)
    if entry.is_folder or entry.is_special:
        error: str | None = f"{uri} is a {'folder' if entry.is_folder else 'pipe or a device, not a file'}"
    else:
        error = too_many_bytes(entry.size)
    return Record(key, label, error=error, uri=uri, member=stamp_of(entry), split=split)


def identified(record: Record, picture: bytes | UnreadablePicture) -> Record:
    """The record of a picture that is in hand, with its `sha1` or the reason that it has none."""
    if record.error or isinstance(picture, UnreadablePicture):
        return record._replace(error=record.error or str(picture))
    return record._replace(sha1=sha1_of(picture))


def with_hashes(records: pa.Table, store: Store, folder: Location) -> pa.Table:
    """Fills in `sha1`, or else `error`, for the files that have neither. `folder` remembers the answers."""
    wanted = pc.and_(pc.is_null(records["sha1"]), pc.is_null(records["error"]))
    wanted = pc.and_(wanted, pc.and_(pc.equal(records["reader"], "file"), pc.is_valid(records["uri"])))
    if not pc.any(wanted).as_py():
        return records
    files = pa.array(map(_digest, records["uri"], records["member"]), pa.binary())
    known = _remembered(store, folder)
    unknown = pc.and_(wanted, pc.invert(pc.is_in(files, value_set=known["file"])))
    firsts = pc.index_in(pc.unique(pc.filter(files, unknown)), value_set=files)
    fresh = _hash_all(pa.table({"file": files, "uri": records["uri"]}).take(firsts), store, folder)
    answers = pa.concat_tables([known, fresh], promote_options="default")
    rows = pc.index_in(pc.if_else(wanted, files, None), value_set=answers["file"])
    for name in ("sha1", "error"):
        records = with_column(records, name, pc.coalesce(records[name], answers[name].take(rows)))
    return records


def _digest(uri: pa.Scalar, stamp: pa.Scalar) -> bytes:
    """Stands for one state of one file, in a fraction of the memory that its path takes."""
    return hashlib.blake2b(f"{stamp} {uri}".encode(), digest_size=16).digest()


def _remembered(store: Store, folder: Location) -> pa.Table:
    store.prefetch(files := [file for file, _ in HASHES.find(store, folder.name)])
    tables = [store.read_or_set_aside(file, read_table) for file in files]  # Another run may merge them away.
    segments = {file: table for file, table in zip(files, tables, strict=True) if table is not None}
    known = pa.concat_tables([_SCHEMA.empty_table(), *segments.values()])
    if len(segments) > _SPARE_SEGMENTS + len(known) // _FILES_PER_SEGMENT:
        store.write_once(_new_segment(folder), encode_table(known))
        for file in segments:
            file.remove()
    return known


def _new_segment(folder: Location) -> Location:
    return folder / f"{uuid.uuid4().hex}.parquet"


def _hash_all(files: pa.Table, store: Store, folder: Location) -> pa.Table:
    schema = _SCHEMA.append(pa.field("error", pa.string()))
    tables = [schema.empty_table()]
    with ThreadPoolExecutor(_THREADS) as pool, progress("Hashing", len(files), "files") as advance:

        def hash_some(some: pa.Table) -> pa.Table:
            sha1s, errors = zip(*map(_hash, some["uri"].to_pylist()), strict=True)
            advance(len(some))
            return pa.table([some["file"], sha1s, errors], schema=schema)

        for segment in _pieces(files, _FILES_PER_SEGMENT):
            tables.append(pa.concat_tables(pool.map(hash_some, _pieces(segment, _FILES_PER_TASK))))
            if len(hashes := tables[-1].select(_SCHEMA.names).drop_null()):
                store.write_soon(_new_segment(folder), encode_table(hashes))
    return pa.concat_tables(tables)


def _pieces(values: pa.Table, size: int) -> list[pa.Table]:
    return [values.slice(start, size) for start in range(0, len(values), size)]


def _hash(uri: str) -> tuple[str | None, str | None]:
    try:
        return sha1_of(Location.parse(uri).read_bytes()), None
    except FileNotFoundError:
        return None, f"{uri} does not exist"
    except BadMember as error:
        return None, str(error)
    except PermissionError:
        return None, f"there is no permission to read {uri}"
