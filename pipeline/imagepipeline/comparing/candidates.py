"""Which candidates are compared: every combination of the `--vary` values, or else the ladder."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from imagepipeline.artifacts.jobs import key_in, secret_keys
from imagepipeline.artifacts.reviews import find_job
from imagepipeline.model.ladder import LADDER, Choices
from imagepipeline.model.resolve import resolve_model
from imagepipeline.spec import Job
from imagepipeline.spec.notation import Bare, parse_argument
from imagepipeline.training.plan import phases_of
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store

_MOST_CANDIDATES = 200


@dataclass(frozen=True, eq=False)
class Candidate:
    choices: Choices
    job: Job
    shared: Sequence[str] = ()
    """The `--set` overrides, which all candidates have."""

    @property
    def overrides(self) -> list[str]:
        """Everything that turns the job into this candidate, as `--set` takes it, but for secrets."""
        left_out = {*self.secret_keys, *dict(self.choices)}
        shared = [each for each in self.shared if key_in(each) not in left_out]
        return [*shared, *map("=".join, self.choices)]

    @property
    def secret_keys(self) -> list[str]:
        return secret_keys(self.job, self.shared)

    @property
    def settings(self) -> dict[str, Any]:
        return {key: _plain(parse_argument(text, key)) for key, text in self.choices}

    @property
    def title(self) -> str:
        return title_of(self.choices)


def title_of(choices: Choices) -> str:
    return " ".join(f"{key}={text}" for key, text in choices) or "the job as it is"


def candidates_of(
    reference: str, overrides: Sequence[str], varied: Sequence[str], store: Store
) -> tuple[list[Candidate], dict[str, str]]:
    """Returns the candidates, and for each combination that cannot work its title and the reason.

    A value that works in no combination is a mistake, and stops everything before any work.
    """

    def job_with(choices: Choices) -> Job:
        return resolve_model(find_job(reference, [*overrides, *map("=".join, choices)], store), store)

    wanted = _combinations(varied) if varied else list(_ladder(job_with(())))
    candidates: list[Candidate] = []
    refused: dict[Choices, str] = {}
    working: set[tuple[str, str]] = set()
    for choices in wanted:
        try:
            job = job_with(choices)
        except UserError as error:
            refused[choices] = re.sub(r" \(From --set .*\)$", "", str(error), flags=re.MULTILINE)
            continue
        working.update(choices)
        if varied or not any(_same(job, each.job) for each in candidates):
            candidates.append(Candidate(choices, job, overrides))
    for choices, reason in refused.items() if varied else ():
        if not working.issuperset(choices):
            raise UserError(f"With {title_of(choices)}: {reason}")
    return candidates, {title_of(choices): reason for choices, reason in refused.items()}


def _combinations(varied: Sequence[str]) -> list[Choices]:
    values: dict[str, list[str]] = {}
    for option in varied:
        key, _, text = (part.strip() for part in option.partition("="))
        if not (key and all(listed := list(dict.fromkeys(_values_in(text))))):
            raise UserError(f'--vary "{option}" is not KEY=A,B. Write it as in --vary image.size=112,154.')
        if key in values:
            raise UserError(f"--vary names {key} twice. Give all its values in one list.")
        if key == "name":
            raise UserError(
                "--vary cannot take name: each name has its own splits, and its own test pictures."
            )
        values[key] = listed
    if (count := math.prod(map(len, values.values()))) > _MOST_CANDIDATES:
        raise UserError(
            f"--vary gives {count:,} combinations, over the limit of {_MOST_CANDIDATES}. Vary fewer."
        )
    return [tuple(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def _values_in(text: str) -> Iterator[str]:
    """Cuts at the commas that lie outside brackets and quotes."""
    start, depth, quote = 0, 0, None
    for at, character in enumerate(text):
        if quote:
            quote = None if character == quote else quote
        elif character in "\"'" and text[start:at].rstrip()[-1:] in "[{,:":  # Not the one in `it's`.
            quote = character
        elif character in "[]{}":
            depth += 1 if character in "[{" else -1
        elif character == "," and not depth:
            yield text[start:at].strip()
            start = at + 1
    yield text[start:].strip()


def _ladder(job: Job) -> Iterator[Choices]:
    """The job itself comes first, so that the best is never worse than it, however short the time.

    int8 comes last: it takes a calibration, and can only save time.
    """
    model = job.model
    size = job.image.size if isinstance(job.image.size, int) else list(job.image.size)
    own = {"model.backbone": model.backbone_name, "image.size": size, "model.precision": model.precision}
    yield tuple((key, str(value)) for key, value in own.items()) if model.backbone_name else ()
    stays_frozen = not phases_of(job, frozen_backbone=model.pretrained)[-1].on_pictures
    for precision in ("float32", "int8") if stays_frozen else ("float32",):
        yield from ((*rung.choices(job), ("model.precision", precision)) for rung in LADDER)


def _same(one: Job, other: Job) -> bool:
    return one.model_dump() == other.model_dump()


def _plain(value: Any) -> Any:
    match value:
        case Bare():
            is_json = not isinstance(value.value, float) or math.isfinite(value.value)
            return value.value if is_json else str(value)
        case dict():
            return {str(key): _plain(each) for key, each in value.items()}
        case list():
            return list(map(_plain, value))
    return value
