"""Reads and writes objects as files, in few requests and little memory."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.s3.bucket import Bucket
from imagepipeline_data.storage.s3.client import Unmet, explained
from imagepipeline_data.storage.s3.memory import Known

_BLOCK_BYTES = 256 << 10
_STREAMED_BYTES = 4 << 20
"""Whoever reads this much at once, or one block after another, is taken to go on to the file's end."""
_PART_BYTES = 16 << 20


class _BrokenOff(RetriableError):
    """An answer began and did not end. botocore repeats a request only until its answer begins."""


_again_if_broken_off = retry(
    retry=retry_if_exception_type(_BrokenOff),
    stop=stop_after_attempt(5),
    wait=wait_exponential(0.2),
    reraise=True,
)


class Reader(io.BufferedIOBase):
    """It never mixes two versions of an object."""

    def __init__(self, bucket: Bucket, path: str, known: Known | None = None, *, whole: bool = False) -> None:
        self._bucket, self._path, self._position = bucket, path, 0
        self._held, self._held_from = b"", 0
        self._stream: Any = None
        self._streamed_to = -1
        known = known or bucket.memory.get(path)
        if known and whole and known.size and not known.has_end:
            known = None  # It takes a request either way, and may have been replaced.
        self._known = known or self._begin(whole)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._known.size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._known.size if size is None or size < 0 else min(start + size, self._known.size)
        data = (
            self._held[start - self._held_from : end - self._held_from] if start >= self._held_from else b""
        )
        if start + len(data) < end:
            data += self._bucket.memory.read(self._known, start + len(data), end)
        if (rest := start + len(data)) < end:
            self._fetch(rest, end)
            data += self._held[rest - self._held_from : end - self._held_from]
        self._position += len(data)
        return data

    def read_range(self, wanted: range) -> bytes:
        """Several threads may call this at once."""
        with Reader(self._bucket, self._path, self._known) as own:
            own._held, own._held_from = self._held, self._held_from
            own.seek(wanted.start)
            return own.read(len(wanted))

    def read1(self, size: int = -1) -> bytes:
        return self.read(min(size, _BLOCK_BYTES) if size >= 0 else _BLOCK_BYTES)

    def close(self) -> None:
        self._drop_stream()
        super().close()

    @_again_if_broken_off
    def _begin(self, whole: bool) -> Known:
        """Learns the size together with the first bytes, which are all that most files have."""
        try:
            answer = self._get(**({} if whole else {"Range": f"bytes=0-{_BLOCK_BYTES - 1}"}))
        except Unmet:  # An empty object has no first byte.
            answer = self._get()
        size = int(answer.get("ContentRange", "").rpartition("/")[2] or answer["ContentLength"])
        known = self._bucket.memory.note(self._path, size, answer["ETag"].strip('"'))
        self._hold(known, 0, self._take(answer["Body"], answer["ContentLength"]))
        return known

    @_again_if_broken_off
    def _fetch(self, start: int, end: int) -> None:
        """Holds these bytes, and at least a block. Formats with an index read backwards from their end."""
        size = self._known.size
        goes_on = end - start >= _STREAMED_BYTES or 0 < start == self._held_from + len(self._held)
        if not goes_on and start != self._streamed_to:
            start = min(start, max(size - _BLOCK_BYTES, 0))
        end = min(max(end, start + _BLOCK_BYTES), size)
        if start != self._streamed_to:
            self._drop_stream()
            answer = self._get(Range=f"bytes={start}-{'' if goes_on else end - 1}")
            self._stream = answer["Body"]
            if answer["ETag"].strip('"') != self._known.tag:
                self._bucket.memory.forget(self._path)
                raise RetriableError(f"{self._bucket.uri(self._path)} changed while it was read. Try again.")
        is_open_ended, self._streamed_to = goes_on or start == self._streamed_to, -1
        self._hold(self._known, start, self._take(self._stream, end - start))
        self._streamed_to = end if is_open_ended else -1

    def _hold(self, known: Known, start: int, data: bytes) -> None:
        self._held, self._held_from = data, start
        self._bucket.memory.keep(self._path, known, start, data)

    def _get(self, **options: str) -> dict[str, Any]:
        return self._bucket.ask("get_object", self._path, **options)

    def _take(self, stream: Any, length: int) -> bytes:
        uri = self._bucket.uri(self._path)
        try:
            with explained(uri):
                data = stream.read(length)
        except RetriableError as error:
            raise _BrokenOff(*error.args) from None
        if len(data) != length:
            raise _BrokenOff(f"S3 gave {len(data)} of {length} bytes of {uri}. Try again.")
        return data

    def _drop_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream, self._streamed_to = None, -1


class Writer(io.BufferedIOBase):
    """The object appears whole when this is closed, and not at all after an error."""

    def __init__(self, bucket: Bucket, path: str) -> None:
        self._bucket, self._path = bucket, path
        self._buffer, self._position = bytearray(), 0
        self._upload: str | None = None
        self._parts: list[dict[str, Any]] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B") if memoryview(data).nbytes else memoryview(b"")
        for piece in self._pieces(view):
            self._buffer += piece
            if len(self._buffer) == self._part_bytes:
                self._send_part()
        self._position += len(view)
        return len(view)

    def close(self) -> None:
        if self.closed:
            return
        try:
            if self._upload:
                self._complete()
            else:
                self._bucket.put(self._path, bytes(self._buffer))
        finally:
            self._abandon()

    def __exit__(self, kind: Any, *_: Any) -> None:
        self._abandon() if kind else self.close()

    def __del__(self) -> None:
        """A writer that was never closed publishes nothing."""

    @property
    def _part_bytes(self) -> int:
        """Parts grow, since an object may have only 10,000."""
        return _PART_BYTES << len(self._parts) // 2000

    def _pieces(self, view: memoryview) -> Iterator[memoryview]:
        while view:
            room = self._part_bytes - len(self._buffer)
            yield view[:room]
            view = view[room:]

    def _send_part(self) -> None:
        self._upload = self._upload or self._bucket.ask("create_multipart_upload", self._path)["UploadId"]
        part = {"PartNumber": len(self._parts) + 1}
        sent = self._bucket.ask("upload_part", self._path, UploadId=self._upload, Body=self._buffer, **part)
        self._parts.append(part | {"ETag": sent["ETag"]})
        self._buffer = bytearray()

    def _complete(self) -> None:
        if self._buffer:
            self._send_part()
        self._bucket.memory.forget(self._path)
        parts = {"UploadId": self._upload, "MultipartUpload": {"Parts": self._parts}}
        try:
            self._bucket.ask("complete_multipart_upload", self._path, **parts)
        except FileNotFoundError:  # The request was repeated after its first answer was lost.
            if not (entry := self._bucket.head(self._path)) or entry.size != self._position:
                raise
        self._upload = None

    def _abandon(self) -> None:
        super().close()
        if self._upload:
            with suppress(OSError, RetriableError, UserError):
                self._bucket.ask("abort_multipart_upload", self._path, UploadId=self._upload)
