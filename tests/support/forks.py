"""Forked processes, which start in milliseconds where a new interpreter takes seconds."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

from imagepipeline.startup import remove_own_tmpdir

PRELOADED = multiprocessing.get_context("forkserver")
"""Forks of one process that has only imported."""
PRELOADED.set_forkserver_preload(["tests.support.preload"])


def in_a_fork(function):
    """Calls it in a fork of this process, as `gunicorn --preload` does. Returns what it returns or raises."""
    context = multiprocessing.get_context("fork")
    outcomes = context.Queue()

    def call():
        try:
            outcomes.put(function())
        except Exception as error:  # noqa: BLE001
            outcomes.put(error)

    (process := context.Process(target=call)).start()
    try:
        return outcomes.get(timeout=60)
    finally:
        process.kill()
        process.join()


def python(script, *arguments):
    """As `python -c` in a session of its own, with the output as text, but with the libraries imported.

    So it cannot show what a start imports or prints, nor the effect of a variable that an import reads.
    """
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = PRELOADED.Process(target=_execute, args=(script, arguments, dict(os.environ), outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return CompletedProcess(arguments, process.exitcode, *(file.read_text() for file in outputs))


def imagepipeline(*arguments):
    """The command line, in such a process."""
    return python("from imagepipeline.cli import main; main()", *arguments)


def _execute(script, arguments, environment, outputs):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = ["-c", *arguments]
    for descriptor, file in enumerate(outputs, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    try:
        exec(script, {"__name__": "__main__"})
    finally:
        remove_own_tmpdir()  # A fork ends without running what `atexit` holds.
