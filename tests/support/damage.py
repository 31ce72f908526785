"""Ways to damage a file, and commands that end as a user would see them end."""

import contextlib
import io
import random
import signal
from pathlib import Path
from typing import NamedTuple

from imagepipeline.cli import app, run_app

WAYS = ("cut", "emptied", "flipped", "removed")


def damage(file, way, seed=0):
    """Takes a local path or a Location. The same seed damages the same place."""
    data, choose = bytearray(file.read_bytes()), random.Random(seed)
    if way == "cut":
        del data[choose.randrange(1, len(data)) :]
    elif way == "flipped":
        data[choose.randrange(len(data))] ^= 1 << choose.randrange(8)
    file.unlink() if isinstance(file, Path) else file.remove()
    if way != "removed":
        file.write_bytes(b"" if way == "emptied" else bytes(data))
    return file


def overwrite(file, offset, data):
    whole = file.read_bytes()
    file.write_bytes(whole[:offset] + data + whole[offset + len(data) :])
    return file


class Ended(NamedTuple):
    code: int
    stdout: str
    stderr: str


def command(*arguments):
    """Runs the command line in this process. What would be a traceback is raised."""
    stdout, stderr, on_sigterm = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            run_app(lambda **options: app(list(map(str, arguments)), **options), "imagepipeline")
    except SystemExit as ended:
        return Ended(ended.code, stdout.getvalue(), stderr.getvalue())
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
    raise AssertionError("The command line always exits.")
