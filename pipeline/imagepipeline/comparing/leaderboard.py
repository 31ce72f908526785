"""What a comparison found: a row for each candidate, and the settings that are worth pasting."""

import io
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ruamel.yaml import YAML

from imagepipeline.comparing.candidates import Candidate
from imagepipeline.comparing.ranking import Standing
from imagepipeline.spec.load import settings_of

_CHEAPER = 0.8
"""A smaller saving than this could be the noise of timing."""

Status = Literal["finished", "dropped", "out of time", "failed"]


@dataclass(frozen=True)
class LeaderboardRow:
    standing: Standing
    """In the last round that the candidate finished."""
    status: Status
    seconds: float
    """For scoring 1,000 pictures."""

    @property
    def candidate(self) -> Candidate:
        return self.standing.trial.candidate

    @property
    def to_paste(self) -> list[str]:
        """Returns the candidate's settings as a job file has them, then as options, then what both lack."""
        overrides, secret_keys, blocks = self.candidate.overrides, self.candidate.secret_keys, []
        if overrides:
            YAML().dump(settings_of(overrides), text := io.StringIO())
            blocks += [text.getvalue().rstrip(), " ".join(f"--set {shlex.quote(each)}" for each in overrides)]
        if secret_keys:
            blocks.append(f"# Also set {', '.join(secret_keys)} as before. Secrets are not shown.")
        return blocks

    def as_json(self) -> dict[str, Any]:
        standing, gap = self.standing, self.standing.difference
        return {
            "settings": self.candidate.settings,
            "overrides": self.candidate.overrides,
            **standing.scores,
            "seconds": self.seconds,
            "difference": {"value": gap.value, "low": gap.low, "high": gap.high},
            "status": self.status,
            "trained_on": standing.trial.pictures,
            "scored_on": standing.scored,
            "run": standing.trial.run.folder.uri,
        }


@dataclass(frozen=True)
class Leaderboard:
    name: str
    score_name: str
    rows: list[LeaderboardRow]
    """The best first."""
    untried: Mapping[str, str]
    """For the title of each candidate that has no row, or that failed in a later round, the reason."""
    is_cut_short: bool

    @property
    def advice(self) -> dict[str, LeaderboardRow]:
        """Gives the best row, and a cheaper one if there is one that is not significantly worse."""
        best, *others = self.rows
        close = [row for row in others if not row.standing.is_worse and row.status == best.status]
        cheapest = min(close, key=lambda row: row.seconds, default=best)
        if cheapest.seconds < _CHEAPER * best.seconds:
            return {"The most accurate": best, "Cheaper, and not significantly worse": cheapest}
        return {"The most accurate": best}
