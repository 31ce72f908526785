"""Keeps threads working ahead of whoever takes their results."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def read_ahead(submitted: Iterable[Future[Result]], depth: int) -> Iterator[Result]:
    """Yields the results in order. `submitted` must be lazy, and is kept up to `depth` futures ahead."""
    pending: deque[Future[Result]] = deque()
    for future in submitted:
        pending.append(future)
        if len(pending) > depth:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
