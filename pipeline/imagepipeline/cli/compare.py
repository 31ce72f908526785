"""The `compare` command."""

from __future__ import annotations

import logging
import sys
import textwrap
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from imagepipeline.cli.options import JobArgument, JsonOption, SetOption, StoreOption, print_json
from imagepipeline.cli.tables import print_table
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store

if TYPE_CHECKING:
    from imagepipeline.comparing.leaderboard import Leaderboard, LeaderboardRow

_LONGEST_MINUTES = 365 * 24 * 60
_CUT_SHORT = "The time ran out. Run the command again to go on from here."

log = logging.getLogger(__name__)


def compare(
    job: JobArgument,
    varied: Annotated[
        list[str] | None,
        typer.Option("--vary", metavar="KEY=A,B", help="Values to try. Default: a ladder of backbones."),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="N", help="Stop by then, dropping poor ones early. Default: 15 for the ladder."),
    ] = None,
    overrides: SetOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train candidates that differ in their settings, and rank them beside what they cost."""
    from imagepipeline.comparing.compare import compare_candidates

    if minutes is not None and not 0 < minutes <= _LONGEST_MINUTES:
        raise UserError(f"--minutes is {minutes:g}. Give a number above 0, and of at most a year.")
    with redirect_stdout(sys.stderr):  # Libraries and hooks print, and standard output is for the result.
        leaderboard, page = compare_candidates(job, overrides or (), varied or (), minutes, Store.at(store))
    if not as_json:
        _show(leaderboard)
        print(f"\nThe plot is in {page}")
        return
    log.info("The plot is in %s", page)
    if leaderboard.is_cut_short:
        log.warning("%s", _CUT_SHORT)
    print_json([row.as_json() for row in leaderboard.rows])


def _show(leaderboard: Leaderboard) -> None:
    """Keys that every candidate has become columns. Any others follow at the end of a line."""
    choices = [dict(row.candidate.choices) for row in leaderboard.rows]
    keys = [key for key in choices[0] if all(key in each for each in choices)]
    score = leaderboard.score_name[0].upper() + leaderboard.score_name[1:].removesuffix(" accuracy")
    lines = []
    for number, (row, own) in enumerate(zip(leaderboard.rows, choices, strict=True), 1):
        rest = " ".join(f"{key}={text}" for key, text in own.items() if key not in keys)
        lines.append(
            [str(number), *_cells(row), *map(own.__getitem__, keys), rest if own else row.candidate.title]
        )
    print_table(["", score, "Against the best", "s/1,000", "Trained on", *keys, ""], lines)
    best = leaderboard.rows[0].standing
    print(f"\nOn {best.scored:,} held-out pictures. Differences are in points, with 95% intervals.")
    for title, reason in leaderboard.untried.items():
        print(f"Skipped {title}: {reason}")
    if leaderboard.is_cut_short:
        print(_CUT_SHORT)
    for title, row in leaderboard.advice.items():
        settings = "\n\n".join(row.to_paste) or "Leave the job as it is."
        print(f"\n{title}, number {leaderboard.rows.index(row) + 1}:\n\n{textwrap.indent(settings, '  ')}")


def _cells(row: LeaderboardRow) -> list[str]:
    standing, gap = row.standing, row.standing.difference
    value, low, high = (f"{100 * each:+z.1f}" for each in (gap.value, gap.low, gap.high))
    return [
        f"{standing.score:.3f}",
        f"{value} ({low} to {high})" if gap.low or gap.high else "",
        f"{row.seconds:g}",
        f"{standing.trial.pictures:,}" + ("" if row.status == "finished" else f", {row.status}"),
    ]
