"""Keeps each process's traceback in the store, so that a launcher can report the one that came first.

When one process raises, its peers soon fail too, and a scheduler may blame any of them.
"""

import time
import traceback

from imagepipeline.launch.task import LaunchSpec
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import encode_json, read_json


def record_failure(task: LaunchSpec, process: str, error: BaseException) -> None:
    is_users = isinstance(error, UserError)
    text = (
        str(error)
        if is_users or isinstance(error, RetriableError)
        else "".join(traceback.format_exception(error))
    )
    failure = {"process": process, "time": time.time(), "is_users": is_users, "text": text}
    if isinstance(error, Damaged):
        failure["damaged"] = error.file.uri
    task.run.store.write_once(task.folder / f"failures/{process}.json", encode_json(failure))


def earliest_failure(task: LaunchSpec) -> UserError | RetriableError | None:
    folder = task.folder / "failures"
    failures = [read_json(folder / entry.name) for entry in folder.entries()]
    if not failures:
        return None
    first = min(failures, key=lambda failure: failure["time"])
    if "damaged" in first:
        return Damaged(first["text"], first["damaged"])
    kind = UserError if first["is_users"] else RetriableError
    return kind(f"{_called(task, first['process'])} failed in {task.name}: {first['text']}")


def failure_of(task: LaunchSpec, process: str, how: str) -> UserError | RetriableError:
    """The error for a launch in which `process` was the first seen to fail.

    If it left no traceback it was killed, and whatever its peers have to say is only the consequence.
    """
    explained = (task.folder / f"failures/{process}.json").exists() and earliest_failure(task)
    return explained or RetriableError(f"{_called(task, process)} of {task.name} {how}")


def _called(task: LaunchSpec, process: str) -> str:
    ranks = {member.name: rank for rank, member in enumerate(task.members)}
    return f"{process} (rank {ranks[process]})" if process in ranks else process
