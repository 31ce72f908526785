"""The requests that we make of a bucket. It has objects under paths, and knows no folders."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, TypeVar

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.filesystem import Entry
from imagepipeline_data.storage.s3.behind import Behind
from imagepipeline_data.storage.s3.client import PARALLEL_REQUESTS, Unmet, client, explained
from imagepipeline_data.storage.s3.memory import Memory

_MOST_DELETED = 1000
_TRIES = 5

T = TypeVar("T")
Answer = TypeVar("Answer")


class Bucket:
    def __init__(self, name: str) -> None:
        self.name, self.memory = name, Memory()
        self.behind, self._connecting = Behind(self.memory), threading.Lock()

    @staticmethod
    def in_parallel(request: Callable[[T], Answer], things: Iterable[T]) -> list[Answer]:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(request, things))

    def uri(self, path: str) -> str:
        return f"s3://{self.name}{path}".rstrip("/")

    def ask(self, operation: str, path: str, **parameters: Any) -> dict[str, Any]:
        if operation in ("get_object", "head_object", "list_objects_v2"):
            self.behind.wait_for_writes(path)
        key = {} if operation in ("list_objects_v2", "delete_objects") else {"Key": path[1:]}
        try:
            with explained(self.uri(path)):
                with self._connecting:  # Or each of several first requests would build a client.
                    api = client().api
                return getattr(api, operation)(Bucket=self.name, **key, **parameters)
        except FileNotFoundError:
            if self.memory.get(path):
                self.memory.forget(path)
            raise

    def head(self, path: str) -> Entry | None:
        try:
            answer = self.ask("head_object", path)
        except FileNotFoundError:
            return None
        name = path.rpartition("/")[2]
        return self._entry(path, name, answer["ContentLength"], answer["LastModified"], answer["ETag"])

    def listing(self, prefix: str, *, folders: bool = False, page: int = 1000) -> Iterator[Entry]:
        """Yields what begins with `prefix`, named by the rest of its path. A page is fetched when needed.

        With `folders`, all that lies beyond the next slash is one entry.
        """
        options: dict[str, Any] = {
            "Prefix": prefix[1:],
            "MaxKeys": page,
            **({"Delimiter": "/"} if folders else {}),
        }
        while True:
            answer = self.ask("list_objects_v2", prefix, **options)
            for each in answer.get("Contents", ()):
                path = "/" + each["Key"]
                yield self._entry(path, path[len(prefix) :], each["Size"], each["LastModified"], each["ETag"])
            for each in answer.get("CommonPrefixes", ()):
                yield Entry(each["Prefix"][len(prefix) - 1 : -1], True, 0, 0)
            if not answer["IsTruncated"]:
                return
            options["ContinuationToken"] = answer["NextContinuationToken"]

    def put(self, path: str, data: bytes, **options: Any) -> None:
        try:
            tag = self.ask("put_object", path, Body=data, **options)["ETag"]
        except RetriableError:
            self.memory.forget(path)
            raise
        self.memory.note_new(path, _written(path, len(data), tag), data)

    def put_new(self, path: str, data: bytes) -> bool:
        """Writes an object unless there is one. False if another writer was first.

        An error does not say who won: a request that is repeated after a lost answer meets its own object,
        and SeaweedFS 4.18 gives some losers a general error. So the object names its writer.
        """
        writer, failure = uuid.uuid4().hex, RetriableError()
        for _ in range(_TRIES):
            try:
                self.put(path, data, IfNoneMatch="*", Metadata={"writer": writer})
            except RetriableError as error:
                if isinstance(error, Unmet) and not error.was_repeated:
                    return False
                failure = error
            else:
                return True
            try:
                metadata = self.ask("head_object", path)["Metadata"]
            except FileNotFoundError:
                continue
            return writer in metadata.values()
        raise failure

    def copy(self, source: str, target: str, size: int) -> Entry:
        try:
            answer = self.ask("copy_object", target, CopySource={"Bucket": self.name, "Key": source[1:]})
        except (RetriableError, UserError):
            self.memory.forget(target)
            self.ask("head_object", source)  # SeaweedFS 4.18 calls a missing source an invalid argument.
            raise
        entry = _written(target, size, answer["CopyObjectResult"]["ETag"])
        self.memory.note_copy(source, target, size, entry.tag)
        return entry

    def delete(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), _MOST_DELETED):
            some = paths[start : start + _MOST_DELETED]
            for path in some:
                self.memory.forget(path)
            objects = {"Objects": [{"Key": path[1:]} for path in some], "Quiet": True}
            for error in self.ask("delete_objects", some[0], Delete=objects).get("Errors", ()):
                kind = UserError if error["Code"] == "AccessDenied" else RetriableError
                raise kind(f"S3 did not delete {self.uri('/' + error['Key'])}: {error['Message']}")

    def _entry(self, path: str, name: str, size: int, modified: datetime, tag: str) -> Entry:
        """A listing gives milliseconds and a single object only seconds, so both are cut to those."""
        tag = self.memory.note(path, size, tag.strip('"')).tag
        return Entry(name, False, size, int(modified.timestamp()) * 10**9, tag=tag)


def _written(path: str, size: int, tag: str) -> Entry:
    return Entry(path.rpartition("/")[2], False, size, time.time_ns(), tag=tag.strip('"'))
