"""Makes each call to HDFS end: within a deadline, on Ctrl-C, and with an error that says what to do.

The client of hdfs-native 0.14 waits for a frozen NameNode for ever and ignores Ctrl-C, and its
asynchronous twin panics when it has to wait between tries. So each call gets a thread of its own,
which the caller can walk away from.
"""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from imagepipeline_data.errors import RetriableError, UserError

TIMEOUT_VARIABLE = "IMAGEPIPELINE_HDFS_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 90.0
_LOGIN_FAILURES = ("GSSAPI", "SASL", "Sasl", "InvalidToken", "authentication is not enabled")

T = TypeVar("T")


class NoAnswer(RetriableError):
    """HDFS is silent, as opposed to having refused."""


def timeout_seconds() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_SECONDS)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise UserError(f'{TIMEOUT_VARIABLE} is "{text}". Give a positive number of seconds.')
    return float(text)


class Caller:
    def __init__(self, origin: str, advice: str = "") -> None:
        self._origin, self._advice = origin, advice
        self._process = os.getpid()
        self._silent_until = 0.0

    def __call__(self, path: str, request: Callable[[], T]) -> T:
        """Raises FileNotFoundError, FileExistsError, UserError or RetriableError."""
        if os.getpid() != self._process:
            raise RuntimeError("HDFS cannot be used after a fork, where its client hangs. Spawn the process.")
        seconds = timeout_seconds()
        # Other threads and the clean-up after an error would each wait for the whole deadline again.
        if time.monotonic() < self._silent_until:
            raise self._no_answer(path, seconds)
        answer: Future[T] = Future()
        threading.Thread(target=_answer, args=(request, answer), name="hdfs", daemon=True).start()
        if not wait([answer], seconds).done:
            self._silent_until = time.monotonic() + seconds / 3
            raise self._no_answer(path, seconds)
        try:
            return answer.result()
        except (FileNotFoundError, FileExistsError, IsADirectoryError):
            raise
        except (OSError, RuntimeError) as error:
            raise self._explained(path, error) from None

    def _no_answer(self, path: str, seconds: float) -> NoAnswer:
        return NoAnswer(
            f"HDFS did not answer within {seconds:g} s for {self._origin}{path}. A NameNode or DataNode is "
            f"frozen or out of reach. Try again, or raise {TIMEOUT_VARIABLE}.{self._advice}"
        )

    def _explained(self, path: str, error: Exception) -> Exception:
        # Java's stack trace follows the first line.
        uri, cause = self._origin + path, str(error).replace("\\n", "\n").partition("\n")[0]
        if any(word in cause for word in _LOGIN_FAILURES):
            return RetriableError(
                f"HDFS did not accept this process's credentials for {uri}. If the Kerberos ticket is "
                f"missing or has expired, run kinit and try again.{self._advice} ({cause})"
            )
        if "ParentNotDirectory" in cause or "is not a directory" in cause:
            return NotADirectoryError(uri)
        if "FileNotFoundException" in cause:
            return FileNotFoundError(uri)
        if isinstance(error, PermissionError) or "AccessControlException" in cause:
            return UserError(f"HDFS denies access to {uri}. Choose a path that you may use. ({cause})")
        return RetriableError(f"HDFS failed for {uri}: {cause}. Try again once it is back.{self._advice}")


def _answer(request: Callable[[], T], answer: Future[T]) -> None:
    try:
        answer.set_result(request())
    except BaseException as error:  # noqa: BLE001  (the caller raises it, and a Rust panic is no Exception)
        answer.set_exception(error)
