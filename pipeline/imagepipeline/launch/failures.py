"""Keeps each process's traceback in the store, so that a launcher can report the one that came first.

When one process raises, its peers soon fail too, and a scheduler may blame any of them.
"""

import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from imagepipeline.launch.task import LaunchSpec
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import encode_json, read_json


def record_failure(task: LaunchSpec, process: str, error: BaseException) -> None:
    _record(task, task.folder / f"failures/{process}.json", process, error)


@contextmanager
def noting_stalls(task: LaunchSpec, process: str, seconds: float, advice: str = "") -> Iterator[None]:
    """Records a stall once the block has taken that long, and withdraws it if the block succeeds after all.

    TensorFlow 2.22 may crash as it gives up waiting for a peer, so the cause has to be on record by then.
    """
    file = task.folder / f"stalls/{process}.json"
    stall = RetriableError(
        f"{process} waited for another process beyond train.stall_seconds ({seconds:g} s). "
        f"A retry resumes from the last checkpoint.{advice}"
    )
    is_noted = threading.Event()

    def note() -> None:
        _record(task, file, process, stall)
        is_noted.set()

    timer = threading.Timer(seconds, note)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
    if is_noted.is_set():
        file.remove()


def _record(task: LaunchSpec, file: Location, process: str, error: BaseException) -> None:
    is_users = isinstance(error, UserError)
    text = (
        str(error)
        if is_users or isinstance(error, RetriableError)
        else "".join(traceback.format_exception(error))
    )
    failure = {"process": process, "time": time.time(), "is_users": is_users, "text": text}
    if isinstance(error, Damaged):
        failure["damaged"] = error.file.uri
    task.run.store.write_once(file, encode_json(failure))


def earliest_failure(task: LaunchSpec) -> UserError | RetriableError | None:
    folders = (task.folder / "failures", task.folder / "stalls")
    failures = [read_json(folder / entry.name) for folder in folders for entry in folder.entries()]
    if not failures:
        return None
    first = min(failures, key=lambda failure: failure["time"])
    if "damaged" in first:
        return Damaged(first["text"], first["damaged"])
    kind = UserError if first["is_users"] else RetriableError
    return kind(f"{_called(task, first['process'])} failed in {task.name}: {first['text']}")


def failure_of(task: LaunchSpec, process: str, how: str) -> UserError | RetriableError:
    """The error for a launch in which `process` was the first seen to fail.

    If it left no traceback and nothing had stalled, it was killed, and whatever its peers have to say is
    only the consequence.
    """
    has_cause = (task.folder / f"failures/{process}.json").exists() or (task.folder / "stalls").entries()
    explained = earliest_failure(task) if has_cause else None
    return explained or RetriableError(f"{_called(task, process)} of {task.name} {how}")


def _called(task: LaunchSpec, process: str) -> str:
    ranks = {member.name: rank for rank, member in enumerate(task.members)}
    return f"{process} (rank {ranks[process]})" if process in ranks else process
