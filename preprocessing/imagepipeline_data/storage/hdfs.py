"""HDFS over its native protocol, with the user's Kerberos ticket or a container's delegation token."""

import functools
import io
import itertools
import os
import posixpath
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, cast

# Not its fsspec wrapper, which takes `a?b`, `a#b` and `a;b` for `a` in 0.14.
from hdfs_native import Client, FileStatus, WriteOptions
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.filesystem import Entry, FileSystem
from imagepipeline_data.storage.hdfs_calls import Caller, NoAnswer
from imagepipeline_data.storage.hdfs_site import Site, as_in_token, find_conf_dir

_LARGEST_CALL = 8 << 20  # The deadline is for each call, so none may move much.
_READ_AHEAD = 128 << 10
_LISTED_AT_ONCE = 5000
_TRIES_WITH_ALL_COPIES, _TRIES_WITH_ONE = 2, 12
_ONE_COPY_SECONDS = 60
# About 20 s of tries, which outlasts a failover. Left alone, a dead NameNode takes 180 s to raise.
_FAILOVER = {"dfs.client.failover.max.attempts": "10", "dfs.client.failover.sleep.max.millis": "3000"}


@functools.cache
def connect(origin: str) -> FileSystem:
    return HdfsFileSystem(origin, Site.read(find_conf_dir()))


class HdfsFileSystem(FileSystem):
    def __init__(self, origin: str, site: Site) -> None:
        advice = "" if site.properties else " Hadoop's settings were not found: set HADOOP_CONF_DIR."
        self._call, self._umask, self._has_acls = Caller(origin, advice), site.umask, True
        self._replication, self._one_copy_until = site.replication, 0.0
        url, folder = as_in_token(site.full_origin(origin)), str(site.folder) if site.folder else None
        try:
            # The wrapper's writers close themselves when they are collected, with no deadline.
            self._client = Client(url, _FAILOVER, folder).inner
        except (OSError, RuntimeError) as error:
            raise UserError(f"Cannot use {origin}: {error}.{advice}") from None

    def stat(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return _entry(self._call(_checked(path), lambda: self._client.get_file_info(path)))
        return None

    def entries(self, path: str) -> list[Entry]:
        listing = self._client.list_status(_checked(path), False)
        found: list[Entry] = []
        with suppress(FileNotFoundError):
            while some := self._call(path, lambda: list(itertools.islice(listing, _LISTED_AT_ONCE))):
                found += map(_entry, some)
        return found

    def open(self, path: str) -> BinaryIO:
        file = self._call(_checked(path), lambda: self._client.read(path))
        return cast(BinaryIO, io.BufferedReader(_Reader(self._call, path, file), _READ_AHEAD))

    def create(self, path: str, private: bool) -> BinaryIO:
        umask = self._make_parents(path)
        begin = functools.partial(self._begin, path, 0o600 if private else 0o666 & ~umask)
        return cast(BinaryIO, _BufferedWriter(_Writer(self._call, path, begin), 1 << 20))

    def _begin(self, path: str, permission: int, data: bytes, is_all: bool) -> Any:
        """Creates the file with its first bytes, on DataNodes that answer.

        The NameNode offers a dead DataNode for ten minutes, and hdfs-native 0.14 cannot decline one. So we
        draw again, and at last for a single copy, which the NameNode then multiplies.
        """

        def attempt(copies: int | None) -> Any:
            options = WriteOptions(None, copies, permission, overwrite=True, create_parent=False)
            file = self._call(path, lambda: self._client.create(path, options))
            try:
                self._call(path, lambda: file.write(data))
                self._call(path, file.close if is_all else file.hsync)  # Only these hear from every DataNode.
            except NoAnswer:
                raise
            except RetriableError as error:
                raise _NoDataNode(*error.args) from None
            return file

        for _ in range(_TRIES_WITH_ALL_COPIES if time.monotonic() > self._one_copy_until else 0):
            with suppress(_NoDataNode):
                return attempt(None)
        if time.monotonic() > self._one_copy_until:
            self._one_copy_until = time.monotonic() + _ONE_COPY_SECONDS
        retrying = Retrying(
            retry=retry_if_exception_type(_NoDataNode), stop=stop_after_attempt(_TRIES_WITH_ONE), reraise=True
        )
        file = retrying(attempt, 1)
        self._call(path, lambda: self._client.set_replication(path, self._replication))
        return file

    def rename_new(self, source: str, target: str) -> bool:
        self._make_parents(target)
        try:
            self._call(target, lambda: self._client.rename(source, target, False))
        except FileExistsError:
            return False
        except NoAnswer:
            raise
        except RetriableError:
            # A connection can break between the rename and its answer. Nobody else moves our source.
            if self.stat(source) or not self.stat(target):
                raise
        return True

    def replace(self, source: str, target: str) -> None:
        self._make_parents(target)
        self._call(target, lambda: self._client.rename(source, target, True))

    def remove(self, path: str) -> None:
        self._call(_checked(path), lambda: self._client.delete(path, True))

    def _make_parents(self, path: str) -> int:
        """Makes the folders above `path`, and returns the umask that holds in them.

        A default ACL takes the umask's place. The NameNode sees to that for Java's clients, but hdfs-native
        0.14 does not tell it enough, and the ACL's mask would lose its right to write.
        """
        parent, missing = posixpath.dirname(_checked(path)), []
        while (has_defaults := self._has_default_acl(parent)) is None:
            missing.append(parent)
            parent = posixpath.dirname(parent)
        umask = 0 if has_defaults else self._umask
        for folder in reversed(missing):  # One by one, since implied ones would get their parent's mode.
            self._call(folder, functools.partial(self._client.mkdirs, folder, 0o777 & ~umask, True))
        return umask

    def _has_default_acl(self, folder: str) -> bool | None:
        """Returns None if there is no such folder."""

        def ask() -> bool:
            if self._has_acls:
                try:
                    return any(
                        entry.scope == "default" for entry in self._client.get_acl_status(folder).entries
                    )
                except (OSError, RuntimeError) as error:
                    if "AclException" not in str(error):
                        raise
                    self._has_acls = False  # As by default in Hadoop 2.
            self._client.get_file_info(folder)
            return False

        with suppress(FileNotFoundError):
            return self._call(folder, ask)
        return None


class _NoDataNode(RetriableError):
    """The NameNode made the file, but its first bytes found no place."""


def _checked(path: str) -> str:
    if ":" in path:
        raise UserError(f'HDFS allows no colon in a path, and "{path}" has one. Choose another name.')
    return path


def _entry(status: FileStatus) -> Entry:
    return Entry(
        posixpath.basename(status.path), status.isdir, status.length, status.modification_time * 10**6
    )


class _Reader(io.RawIOBase):
    def __init__(self, call: Caller, path: str, file: Any) -> None:
        self._call, self._path, self._file = call, path, file
        self._size, self._position = file.file_length(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if (position := origins[whence] + offset) < 0:
            raise OSError(f"Cannot seek to before the start of {self._path}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(_LARGEST_CALL), b""))

    def _next(self, wanted: int) -> bytes:
        length = min(wanted, self._size - self._position, _LARGEST_CALL)
        if length <= 0:
            return b""
        data = self._call(self._path, lambda: self._file.read_range(self._position, length))
        if len(data) != length:
            raise RetriableError(f"HDFS gave {len(data)} of {length} bytes of {self._path}. Try again.")
        self._position += length
        return data


class _Writer(io.RawIOBase):
    """Holds back the first piece, since a file that is no longer than that can be written again whole."""

    def __init__(self, call: Caller, path: str, begin: Callable[[bytes, bool], Any]) -> None:
        self._call, self._path, self._begin = call, path, begin
        self._file: Any = None
        self._first = b""
        self._position = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, buffer: Any) -> int:
        data = bytes(memoryview(buffer)[:_LARGEST_CALL])
        try:
            if not self._position:
                self._first = data
            else:
                self._file = self._file or self._begin(self._first, False)
                self._call(self._path, lambda: self._file.write(data))
        except BaseException:
            self.abandon()
            raise
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            self.abandon()
            if self._file:
                self._call(self._path, self._file.close)
            else:
                self._begin(self._first, True)

    def abandon(self) -> None:
        super().close()


class _BufferedWriter(io.BufferedWriter):
    def __exit__(self, kind: Any, *details: Any) -> None:
        if kind:  # Closing would commit half a file, and after an outage would hide the first error.
            cast(_Writer, self.raw).abandon()
        else:
            self.close()
