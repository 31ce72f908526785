"""What became of a run, in a few sentences. Tasks leave it in XCom, and `run_pages` shows it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from imagepipeline_data.errors import counted

XCOM_KEY = "imagepipeline_outcome"

_MOST_CHARACTERS = 10_000


@dataclass(frozen=True)
class Outcome:
    headline: str
    text: str
    """Plain text but for `code`, with a paragraph on each line."""
    report: str | None = None
    """The path of the report's page."""
    tone: str = "quiet"
    """A class of the style sheet."""

    def push(self, context: Mapping[str, Any]) -> None:
        text = self.text[:_MOST_CHARACTERS].encode(errors="backslashreplace").decode().replace("\0", " ")
        context["ti"].xcom_push(XCOM_KEY, asdict(self) | {"text": text})


def of_verdict(name: str, result: Mapping[str, Any], report: str) -> Outcome:
    """Takes the result of the promote stage."""
    outcome, reasons = result["verdict"]["outcome"], result["verdict"]["reasons"]
    if outcome != "promoted":
        return Outcome(f"{outcome.title()}: {name}.", "\n".join(reasons), report, outcome)
    held = f"\nNew pictures held back: {result['held_back']:,}." if result.get("held_back") else ""
    return Outcome(f"Promoted: {name}, version {result['version']}.", reasons[0] + held, report, outcome)


def of_scores(result: Mapping[str, Any], report: str) -> Outcome:
    """Takes the result of the score command."""
    lines = [
        f"Version {result['version']} of {result['name']} scored {counted(result['scored'], 'picture')} and "
        f"rejected {result['rejected']:,}. The scores are in {result['out']}"
    ]
    if result.get("novel") is not None:
        share = f"{result['novel']:.1%} of the pictures are unfamiliar to the model"
        calm = (
            "and there is no drift"
            if result.get("conclusive")
            else "but they are too few to tell drift from luck"
        )
        lines.insert(0, f"{share}." if result["drift"] else f"{share}, {calm}.")
    return Outcome("Scored.", "\n".join(lines), report, "wary" if result.get("drift") else "good")


def of_mistake(message: str) -> Outcome:
    return Outcome("Fix this and run again.", message, tone="upset")


def of_fault(task_id: str, message: str) -> Outcome:
    lines = message.splitlines()
    if any(line.startswith("Traceback ") for line in lines):
        lines = [line for line in lines if not line.startswith(("Traceback ", " "))]
    return Outcome(f"Failed in {task_id}.", "\n".join(lines), tone="upset")
