"""What became of a run, in a few sentences. Tasks leave it in XCom, and `notes` puts it on the run's page."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

XCOM_KEY = "imagepipeline_outcome"

_MOST_CHARACTERS = 1000  # No note holds more.


@dataclass(frozen=True)
class Outcome:
    headline: str
    text: str
    """Plain text, but for `code`."""
    report: str | None = None
    """The path of the report's page."""

    def push(self, context: Mapping[str, Any]) -> None:
        text = self.text[:_MOST_CHARACTERS].encode(errors="backslashreplace").decode().replace("\0", " ")
        context["ti"].xcom_push(XCOM_KEY, asdict(self) | {"text": text})


def of_verdict(name: str, result: Mapping[str, Any], report: str) -> Outcome:
    """Takes the result of the promote stage."""
    verdict = result["verdict"]
    if verdict["promoted"]:
        held = f" New pictures held back: {result['held_back']:,}." if result.get("held_back") else ""
        return Outcome(
            f"Promoted: {name}, version {result['version']}.", verdict["reasons"][0] + held, report
        )
    return Outcome(f"{verdict['outcome'].title()}: {name}.", " ".join(verdict["reasons"]), report)


def of_scores(result: Mapping[str, Any]) -> Outcome:
    """Takes the result of the score command."""
    sentences = [
        f"Version {result['version']} of {result['name']} scored {result['scored']:,} pictures and rejected "
        f"{result['rejected']:,}. The scores are in {result['out']}"
    ]
    if result.get("novel") is not None:
        share = f"{result['novel']:.0%} of the pictures are unfamiliar to the model"
        sentences.insert(0, f"{share}." if result["drift"] else f"{share}, and there is no drift.")
    if result.get("page"):
        sentences.append(f"and the most unfamiliar pictures are shown in {result['page']}")
    return Outcome("Drift." if result.get("drift") else "Scored.", " ".join(sentences))


def of_mistake(message: str) -> Outcome:
    return Outcome("Fix this and run again.", message)


def of_fault(task_id: str, message: str) -> Outcome:
    lines = message.splitlines()
    if any(line.startswith("Traceback ") for line in lines):
        lines = [line for line in lines if not line.startswith(("Traceback ", " "))]
    return Outcome(f"Failed in {task_id}.", " ".join(lines))
