"""Makes the processes of `imagepipeline up`, and Airflow's command line beside them, take turns at SQLite."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine

_PATIENCE_MS = 60_000


def wait_for_locks() -> None:
    event.listen(Engine, "connect", _set_timeout)
    event.listen(Engine, "savepoint", _lock_first)


def _set_timeout(connection: Any, _record: Any) -> None:
    cursor = connection.cursor()
    cursor.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}")
    cursor.close()


def _lock_first(connection: Connection, _name: str) -> None:
    """Airflow 3.3 creates a backfill's runs in savepoints that read and then write.

    SQLite fails such a write at once, whatever the timeout, if another process has written since the read.
    """
    driver: Any = connection.connection.driver_connection
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


class OneWriteAtATime:
    """ASGI middleware for the API server.

    Airflow 3.3 writes its audit log on the event loop. If another request holds SQLite's lock then, that
    request needs the loop in order to commit, and both wait until the timeout.
    """

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app, self._turn = app, asyncio.Lock()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope.get("method", "GET") in ("GET", "HEAD"):
            await self._app(scope, receive, send)
        else:
            async with self._turn:
                await self._app(scope, receive, send)
