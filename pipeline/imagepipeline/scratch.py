"""One temporary folder for each process of ours, which the next process removes if this one is killed."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "imagepipeline-tmp-"
_LOCK = "in-use"


def use_own_scratch() -> None:
    """Points `tempfile` at the folder, so that what libraries leave behind lands there too."""
    with suppress(OSError):  # Without room or permission, the first real use of TMPDIR reports it.
        parent = Path(tempfile.gettempdir())
        for folder in parent.glob(f"{_PREFIX}*"):
            _remove_if_abandoned(folder)
        folder, owner = Path(tempfile.mkdtemp(prefix=_PREFIX)), os.getpid()
        # The lock lasts as long as the process. It gets its name once it is held.
        fcntl.flock(os.open(folder / "new", os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)
        (folder / "new").rename(folder / _LOCK)
        tempfile.tempdir = str(folder)
        atexit.register(_remove_own, folder, owner)


def _remove_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A fork inherits the handler.
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError), (folder / _LOCK).open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder, ignore_errors=True)
