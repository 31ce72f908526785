"""Makes the processes of `imagepipeline up`, and Airflow's command line beside them, take turns at SQLite."""

from typing import Any

from sqlalchemy import Connection, Engine, event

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
