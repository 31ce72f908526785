"""Calls a function in a forked process, as `multiprocessing` and `gunicorn --preload` do."""

import multiprocessing


def in_a_fork(function):
    """Returns what it returns or raises."""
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
