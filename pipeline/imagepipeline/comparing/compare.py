"""A comparison, from the list of candidates to its page."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.comparing import page
from imagepipeline.comparing.candidates import Candidate, candidates_of
from imagepipeline.comparing.leaderboard import Leaderboard, LeaderboardRow, Status
from imagepipeline.comparing.ranking import ranked
from imagepipeline.comparing.rounds import Rounds, round_sizes
from imagepipeline.comparing.timing import scoring_seconds
from imagepipeline.comparing.trials import Runs, Trial
from imagepipeline.tasks import task_of
from imagepipeline.training.examples import training_splits
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store

LADDER_MINUTES = 15
PAGE = "compare.html"

log = logging.getLogger(__name__)


def compare_candidates(
    job: str, overrides: Sequence[str], varied: Sequence[str], minutes: float | None, store: Store
) -> tuple[Leaderboard, Location]:
    """Returns the outcome and its page. Without a limit of time, every candidate trains on all pictures."""
    minutes = minutes or (None if varied else LADDER_MINUTES)
    deadline = time.monotonic() + 60 * minutes if minutes else None
    candidates, refused = candidates_of(job, overrides, varied, store)
    if len({each.job.task for each in candidates}) > 1:
        raise UserError("Candidates of different tasks have no score in common. Give them all one task.")
    task = task_of(candidates[0].job.task)
    for title, reason in refused.items():
        log.warning("Skipping %s. %s", title, reason)
    # A host that cannot download a backbone of the ladder can still compare the others.
    skippable_errors = (UserError,) if varied else (UserError, RetriableError)
    return retry_after_repair(
        store,
        lambda: _compare(
            Rounds(Runs(store, candidates), task, deadline, skippable_errors), candidates, refused
        ),
    )


def _compare(
    rounds: Rounds, candidates: Sequence[Candidate], refused: dict[str, str]
) -> tuple[Leaderboard, Location]:
    job, dataset = candidates[0].job, rounds.runs.dataset(candidates[0])
    pictures = len(training_splits(dataset, job.train, None, rounds.task.learning).train)
    rounds.run(candidates, round_sizes(pictures, len(dataset.classes)) if rounds.deadline else [None])

    rows = _rows(rounds)
    tried = {row.candidate for row in rows}
    untried = refused | {each.title: str(error) for each, error in rounds.failures.items()}
    untried |= {each.title: "There was no time for it." for each in rounds.unfinished if each not in tried}
    leaderboard = Leaderboard(job.name, rounds.task.score_name, rows, untried, bool(rounds.unfinished))

    def write(draft: Location) -> dict[str, object]:
        (draft / PAGE).write_bytes(page.render(leaderboard).encode())
        return {"name": job.name, "candidates": [row.as_json() for row in rows]}

    run = rows[0].standing.trial.run
    folder = run.pin(layout.RANKINGS.at(run.store, key_of(job.name, run.folder.name)))
    run.store.build(folder, write)
    rounds.runs.end()
    return leaderboard, folder / PAGE


def _rows(rounds: Rounds) -> list[LeaderboardRow]:
    """Those that got further come first, then the more accurate, and then the cheaper."""
    latest = {trial.candidate: trial for trials in rounds.results for trial in trials}
    seconds = _costs(list(latest.values()))

    def status(trial: Trial) -> Status:
        if (candidate := trial.candidate) in rounds.unfinished:
            return "out of time"
        if candidate in rounds.failures:
            return "failed"
        is_whole = trial.run.job.train.max_pictures == candidate.job.train.max_pictures
        return "finished" if is_whole else "dropped"

    return [
        LeaderboardRow(standing, status(standing.trial), seconds[standing.trial.candidate])
        for trials in reversed(rounds.results)
        for standing in ranked(sorted(trials, key=lambda trial: seconds[trial.candidate]), rounds.task)
        if latest[standing.trial.candidate] is standing.trial
    ]


def _costs(trials: Sequence[Trial]) -> dict[Candidate, float]:
    """Times the candidates that would run on the same hardware in one task."""
    alike = defaultdict(list)
    for trial in trials:
        job = trial.run.job
        alike[key_of(job.cluster, job.train.device, job.train.threads)].append(trial)
    return {
        trial.candidate: seconds
        for some in alike.values()
        for trial, seconds in zip(some, scoring_seconds([each.run for each in some]), strict=True)
    }
