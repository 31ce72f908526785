"""A zip or tar file as a read-only file system. Nothing is unpacked, so a member's name can do no harm."""

import copy
import errno
import functools
import io
import os
import posixpath
import tarfile
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import IO, Any, BinaryIO, NamedTuple, NoReturn, Protocol, cast

from imagepipeline_data.errors import UserError
from imagepipeline_data.limits import MAX_ARCHIVE_MEMBERS, MAX_FILE_BYTES, most_unpacked_bytes, too_many_bytes
from imagepipeline_data.storage.filesystem import MAX_DEPTH, BadMember, Entry, FileSystem, too_deep

_UTF8_NAMES = 0x800
_ENCRYPTED = 0x1
_DEFLATE64 = 9
"""The method that Windows Explorer takes for files of over 2 GB, and that `zipfile` lacks."""
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _DEFLATE64, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_INFLATED_AT_ONCE = 4 << 10  # Of packed bytes, so that a member which lies about its size is soon stopped.
_SEEK_POINTS = 4096
_BUFFER_BYTES = 64 << 10
_HEADER_BYTES, _HEADER_BYTES_A_MEMBER = 1 << 20, 4 << 10
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError, ValueError),
    RecursionError,  # From links, or headers, that each lead to another.
)


class _File(Hashable, Protocol):
    """A `Location`, which itself needs this module."""

    def stat(self) -> Entry | None: ...

    def open(self) -> BinaryIO: ...


class _Member(NamedTuple):
    path: str
    size: int
    stamp: int
    """Changes when the member does."""
    open: Callable[[], IO[bytes] | None] | None
    """None for a folder."""
    undecoded: bytes | None
    """The path's bytes, if their encoding is unknown and `path` is therefore a guess."""


class _Index:
    def __init__(self, archive: _File, entry: Entry, encoding: str | None) -> None:
        self.lock = threading.Lock()
        self.undecoded: dict[str, bytes] = {}
        self.files: dict[str, _Member] = {}
        self.folders: dict[str, dict[str, Entry]] = defaultdict(dict, {"/": {}})
        members = _zip_members if entry.name.lower().endswith(".zip") else _tar_members
        unpacked, most = 0, most_unpacked_bytes(entry.size)
        try:
            for count, member in enumerate(members(archive.open(), entry, encoding), 1):
                if (unpacked := unpacked + member.size) > most or count > MAX_ARCHIVE_MEMBERS:
                    raise UserError(
                        f"{archive} expands to over {most >> 20:,} MiB or {MAX_ARCHIVE_MEMBERS:,} files, "
                        "which is the limit for an archive of its size. If you trust it, unpack it."
                    )
                path = posixpath.normpath("/" + member.path.replace("\\", "/").lstrip("/"))
                if path.count("/") - bool(member.open) > MAX_DEPTH:
                    raise UserError(too_deep(archive, path[1:]))
                self._add(path, member)
                if member.undecoded:
                    self.undecoded[path] = member.undecoded
        except (*_DAMAGE, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"{archive} is not a whole archive ({error}). Get or write it again.") from None

    def _add(self, path: str, member: _Member) -> None:
        if member.open:
            self.files[path] = member
        is_folder = member.open is None
        while path != "/":
            path, name = posixpath.split(path)
            if is_folder and name in self.folders[path]:
                break
            self.folders[path][name] = Entry(name, is_folder, member.size, member.stamp)
            is_folder = True


def _decoded(name: bytes, encoding: str | None, guess: str) -> tuple[str, bytes | None]:
    """Returns the name, or else the guess and the bytes. macOS and Linux write UTF-8 without saying so."""
    try:
        return name.decode(encoding or "utf-8"), None
    except UnicodeError:
        return guess, name


def _zip_members(stream: BinaryIO, entry: Entry, encoding: str | None) -> Iterator[_Member]:
    archive = zipfile.ZipFile(stream)
    for info in archive.infolist():
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
            problem = "needs a password" if info.flag_bits & _ENCRYPTED else "is packed by a rare method"
            raise UserError(f"{info.filename} in {entry.name} {problem}. Unpack it, and give the folder.")
        name, undecoded = info.filename, None
        if not info.flag_bits & _UTF8_NAMES and name == info.orig_filename:
            name, undecoded = _decoded(name.encode("cp437"), encoding, name)
        read = _inflated64 if info.compress_type == _DEFLATE64 else zipfile.ZipFile.open
        opener = None if name.endswith(("/", "\\")) else functools.partial(read, archive, info)
        yield _Member(name, info.file_size, info.CRC, opener, undecoded)


def _inflated64(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    from inflate64 import Inflater

    packed = copy.copy(info)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, info.compress_size
    del packed.CRC  # It is that of the unpacked bytes.
    inflater, data = Inflater(), bytearray()
    with archive.open(packed) as stream:
        while len(data) <= min(info.file_size, MAX_FILE_BYTES) and (part := stream.read(_INFLATED_AT_ONCE)):
            data += inflater.inflate(part)
    if info.file_size <= MAX_FILE_BYTES and zlib.crc32(data) != info.CRC:
        raise ValueError("its checksum is wrong")
    return io.BytesIO(data)


class _Headers:
    """A tar file while it is listed. `tarfile` then reads only headers, at whatever size they claim."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream, self._name, self.allowance = stream, name, _HEADER_BYTES
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise UserError(
                f"The names and attributes in {self._name} are over the limit of {_HEADER_BYTES >> 20} MiB "
                f"and {_HEADER_BYTES_A_MEMBER >> 10} KiB more for each file. If you trust it, unpack it."
            )
        self.allowance -= size
        return self._stream.read(size)


def _tar_members(stream: BinaryIO, entry: Entry, encoding: str | None) -> Iterator[_Member]:
    is_compressed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    if is_compressed:
        from indexed_gzip import IndexedGzipFile  # Plain gzip would start again at each step backwards.

        spacing = max(1 << 20, entry.size // _SEEK_POINTS)
        buffers = {"readbuf_size": _BUFFER_BYTES, "buffer_size": _BUFFER_BYTES}
        stream = IndexedGzipFile(fileobj=stream, spacing=spacing, **buffers)
    headers = _Headers(stream, entry.name)
    archive = tarfile.TarFile(fileobj=cast(BinaryIO, headers), encoding="utf-8")
    stamp = zlib.crc32(entry.tag.encode()) if entry.tag else entry.modified_ns
    for info in archive:
        headers.allowance += _HEADER_BYTES_A_MEMBER
        opener = None if info.isdir() else functools.partial(archive.extractfile, info)
        raw = info.name.encode(errors="surrogateescape")
        name, undecoded = _decoded(raw, encoding, raw.decode(errors="backslashreplace"))
        yield _Member(name, info.size, stamp, opener, undecoded)
    archive.fileobj = stream
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # `tarfile` would stop in silence.
        raise EOFError("it is cut short")


@functools.lru_cache(maxsize=4 + (os.cpu_count() or 1))  # Each worker may be in a shard of its own.
def _index_of(archive: _File, entry: Entry, encoding: str | None, _process: int) -> _Index:
    """A forked process needs its own, since it would share the position in the file."""
    return _Index(archive, entry, encoding)


class ArchiveFileSystem(FileSystem):
    _indexing = threading.Lock()

    def __init__(self, archive: _File, encoding: str | None = None) -> None:
        self._archive, self._encoding = archive, encoding

    @property
    def _index(self) -> _Index:
        if (entry := self._archive.stat()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self._archive))
        with self._indexing:
            return _index_of(self._archive, entry, self._encoding, os.getpid())

    def undecoded_names(self) -> dict[str, bytes]:
        """Returns the bytes of each path that fits neither UTF-8 nor the given encoding."""
        return self._index.undecoded

    def stat(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        return self._index.folders.get(folder, {}).get(name) if name else Entry("", True, 0, 0)

    def entries(self, path: str) -> list[Entry]:
        return list(self._index.folders.get(path, {}).values())

    def open(self, path: str) -> BinaryIO:
        index = self._index
        if not (member := index.files.get(path)) or not member.open:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        try:
            with index.lock:
                if not (stream := member.open()):
                    raise ValueError("it is a pipe or a device")
                size = stream.seek(0, io.SEEK_END) if not member.size else member.size  # A link states none.
                if reason := too_many_bytes(size):
                    raise ValueError(f"{reason} in an archive: unpack it")
                stream.seek(0)
                return io.BytesIO(stream.read())
        except (*_DAMAGE, KeyError) as error:  # The last is from a broken link.
            raise BadMember(f"{path[1:]} cannot be read from {self._archive}: {error}") from None

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(f"Nothing can be written inside {self._archive}. Give another path.")

    create = rename_new = replace = remove = _refuse
