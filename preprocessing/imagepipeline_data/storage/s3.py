"""S3 and servers like it, for sources and results. It has no atomic rename, so it cannot hold a store."""

import errno
import functools
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from pyarrow import fs

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.filesystem import Entry

_BUFFER_BYTES = 256 << 10
_REFUSALS = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|EXPIRED|HTTP status (301|40[013])"
)


class S3FileSystem:
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if os.environ.get("AWS_ACCESS_KEY_ID"):  # Or it would still ask a cloud's metadata server.
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        with self._explained("/"):
            region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
            self._files = fs.S3FileSystem(
                region=region, endpoint_override=endpoint, connect_timeout=10, request_timeout=60
            )

    def stat(self, path: str) -> Entry | None:
        with self._explained(path):
            info = self._files.get_file_info(self._key(path))
        return None if info.type == fs.FileType.NotFound else _entry(info)

    def entries(self, path: str) -> list[Entry]:
        with self._explained(path):
            selector = fs.FileSelector(self._key(path), allow_not_found=True)
            return list(map(_entry, self._files.get_file_info(selector)))

    def open(self, path: str) -> BinaryIO:
        with self._explained(path):
            reader = _Reader(
                self._files.open_input_file(self._key(path)), functools.partial(self._explained, path)
            )
        return cast(BinaryIO, io.BufferedReader(reader, _BUFFER_BYTES))

    def create(self, path: str, private: bool) -> BinaryIO:
        with self._explained(path):
            return self._files.open_output_stream(self._key(path), compression=None)

    def rename_new(self, source: str, target: str) -> bool:
        """Copies and deletes one object after another."""
        if self.stat(target):
            return False
        if (entry := self.stat(source)) and entry.is_folder:
            return all(
                self.rename_new(f"{source}/{e.name}", f"{target}/{e.name}") for e in self.entries(source)
            )
        self.replace(source, target)
        return True

    def replace(self, source: str, target: str) -> None:
        with self._explained(target):
            self._files.move(self._key(source), self._key(target))

    def remove(self, path: str) -> None:
        if entry := self.stat(path):
            with suppress(FileNotFoundError), self._explained(path):
                (self._files.delete_dir if entry.is_folder else self._files.delete_file)(self._key(path))

    def _key(self, path: str) -> str:
        return (self._bucket + path).rstrip("/")

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        uri = f"s3://{self._key(path)}"
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), uri) from None
        except (OSError, ValueError) as error:
            if isinstance(error, ValueError) or re.search("NO_SUCH_BUCKET|Bucket .* not found", str(error)):
                raise UserError(f"Cannot use {uri}: {error}. Check the bucket's name.") from None
            if _REFUSALS.search(str(error)):
                raise UserError(
                    f"S3 refuses {uri}: {error}. Check the credentials, such as AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, and AWS_REGION."
                ) from None
            raise RetriableError(f"S3 gave no answer for {uri}: {error}. Check AWS_ENDPOINT_URL.") from None


class _Reader(io.RawIOBase):
    """Each read is a request, which may fail like any other."""

    def __init__(self, file: Any, explained: Any) -> None:
        self._file, self._explained = file, explained

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = {io.SEEK_SET: 0, io.SEEK_CUR: self._file.tell(), io.SEEK_END: self._file.size()}[whence]
        return self._file.seek(min(max(start + offset, 0), self._file.size()))

    def readinto(self, buffer: Any) -> int:
        with self._explained():
            return self._file.readinto(buffer)

    def readall(self) -> bytes:
        with self._explained():
            return self._file.read()


def _entry(info: fs.FileInfo) -> Entry:
    """A listing gives milliseconds and a single object only seconds, so both are cut to those."""
    seconds = (info.mtime_ns or 0) // 10**9
    return Entry(info.base_name, info.type == fs.FileType.Directory, info.size or 0, seconds * 10**9)


def connect_to_bucket(bucket: str) -> S3FileSystem:
    return _connection(
        bucket, os.getpid(), *(item for item in os.environ.items() if item[0].startswith("AWS_"))
    )


@functools.lru_cache(maxsize=16)
def _connection(bucket: str, *_whose: object) -> S3FileSystem:
    return S3FileSystem(bucket)
