import subprocess
import sys

# In a process of its own, since the listeners hold for every engine.
READ_THEN_WRITE = """
import sqlite3, sys
from contextlib import suppress
from sqlalchemy import create_engine
from imagepipeline_airflow.sqlite import wait_for_locks

other = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
other.executescript("PRAGMA journal_mode=WAL; CREATE TABLE runs (id)")
if sys.argv[2] == "waiting":
    wait_for_locks()
with create_engine(f"sqlite:///{sys.argv[1]}").begin() as connection, connection.begin_nested():
    connection.exec_driver_sql("SELECT * FROM runs").all()
    with suppress(sqlite3.OperationalError):
        other.execute("INSERT INTO runs VALUES ('other')")
    connection.exec_driver_sql("INSERT INTO runs VALUES ('ours')")
print(other.execute("SELECT id FROM runs").fetchall())
"""


def test_a_savepoint_that_reads_and_then_writes_survives_another_writer(tmp_path):
    def run(mode):
        command = [sys.executable, "-c", READ_THEN_WRITE, tmp_path / mode, mode]
        return subprocess.run(command, capture_output=True, text=True)

    assert "database is locked" in run("plain").stderr
    assert run("waiting").stdout == "[('ours',)]\n"
