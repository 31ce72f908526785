"""Tries the candidates in rounds of more and more pictures, until they are done or the time is up."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from imagepipeline.comparing.candidates import Candidate
from imagepipeline.comparing.ranking import ranked
from imagepipeline.comparing.timing import seconds_needed
from imagepipeline.comparing.trials import Runs, Trial
from imagepipeline.tasks import LearningTask
from imagepipeline_data.storage.damage import Damaged

GROWTH = 4
FEWEST_PICTURES = 200
_FEWEST_OF_A_CLASS = 10

log = logging.getLogger(__name__)


class _OutOfTime(Exception):
    pass


def round_sizes(pictures: int, classes: int) -> list[int | None]:
    """Returns how many of the training pictures each round takes. None, the last, stands for all."""
    sizes: list[int | None] = [None]
    while (pictures := pictures // GROWTH) >= max(FEWEST_PICTURES, _FEWEST_OF_A_CLASS * classes):
        sizes.insert(0, pictures)
    return sizes


@dataclass
class Rounds:
    runs: Runs
    task: LearningTask
    deadline: float | None
    """On the monotonic clock."""
    skippable_errors: tuple[type[Exception], ...]
    """The errors for which a candidate is skipped, while the others go on."""
    results: list[list[Trial]] = field(default_factory=list)
    """The trials of each round in which any ended."""
    failures: dict[Candidate, Exception] = field(default_factory=dict)
    unfinished: list[Candidate] = field(default_factory=list)
    """Those that were still in the running when the time was up."""

    def run(self, candidates: Sequence[Candidate], sizes: Sequence[int | None]) -> None:
        """After the first round the better ones go first, so that none gets further than a better one."""
        for size in sizes:
            if size and self.results and len(candidates) == 1:
                continue  # The only one left goes straight to the last round.
            trials, waiting = self._round(candidates, size)
            if trials:
                self.results.append(trials)
            candidates = [each.trial.candidate for each in ranked(trials, self.task) if not each.is_worse]
            if waiting:
                self.unfinished = [*(candidates if size else ()), *waiting]
                return
        if not self.results:
            raise next(iter(self.failures.values()))

    def _round(
        self, candidates: Sequence[Candidate], size: int | None
    ) -> tuple[list[Trial], list[Candidate]]:
        """Returns the trials, and the candidates that there was no time for."""
        trials: list[Trial] = []
        for at, candidate in enumerate(candidates):
            try:
                with _within(self._seconds_left(trials)):
                    log.info("Trying %s on %s pictures", candidate.title, f"{size:,}" if size else "all")
                    trial = self.runs.trial(candidate, size)
            except _OutOfTime:
                return trials, list(candidates[at:])
            except Damaged:
                raise
            except self.skippable_errors as error:
                self.failures[candidate] = error
                log.warning("Skipping %s. %s", candidate.title, error)
            else:
                trials.append(trial)
        return trials, []

    def _seconds_left(self, trials: Sequence[Trial]) -> float | None:
        """The first trial has no limit, so that there is always a result. Timing them all comes last."""
        if self.deadline is None or not (trials or self.results):
            return None
        tried = len(self.results[0]) if self.results else len(trials) + 1
        return self.deadline - time.monotonic() - seconds_needed(tried)


@contextmanager
def _within(seconds: float | None) -> Iterator[None]:
    """Stops the block as a scheduler would, so that it keeps its checkpoint and leaves no process behind."""
    if seconds is None:
        yield
        return
    if seconds <= 0:
        raise _OutOfTime
    is_up, main = threading.Event(), threading.get_ident()

    def stop() -> None:
        is_up.set()
        signal.pthread_kill(main, signal.SIGTERM)

    timer, handler = threading.Timer(seconds, stop), signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
    except KeyboardInterrupt:
        if is_up.is_set():
            raise _OutOfTime from None
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
