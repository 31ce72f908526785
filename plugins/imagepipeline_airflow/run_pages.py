"""The pages that say what became of a DAG's runs. They read the tasks' states anew for each request."""

from dataclasses import dataclass, replace

from imagepipeline_airflow.compat import run_path
from imagepipeline_airflow.database import DagRun, Task, dag_runs, xcoms
from imagepipeline_airflow.links import OUTCOME_TAB
from imagepipeline_airflow.outcomes import XCOM_KEY, Outcome
from imagepipeline_airflow.params import where_to_set
from imagepipeline_airflow.replies import Refusal, Reply, page
from imagepipeline_airflow.reports import serve_scores
from imagepipeline_data.storage import Store

_LISTED_RUNS = 50
_OUR_TASKS = {"IngestOperator", "ScoreOperator"}
"""Each of our DAGs has one of these."""


@dataclass(frozen=True)
class Account:
    """An outcome as a page shows it."""

    outcome: Outcome
    task: Task | None = None
    """The task whose log has more, if anything went wrong."""


def serve_runs(dag_id: str) -> Reply:
    runs = [(run, accounts_of(run)) for run in dag_runs(dag_id, XCOM_KEY, _LISTED_RUNS)]
    return page("outcomes.html", runs=runs, run_path=run_path, tab=OUTCOME_TAB, most=_LISTED_RUNS)


def serve_run(dag_id: str, run_id: str) -> Reply:
    run = _run(dag_id, run_id)
    return page("outcome.html", run=run, accounts=accounts_of(run), run_path=run_path, advice=where_to_set)


def serve_scoring_page(dag_id: str, run_id: str, part: str = "") -> Reply:
    for _, result in xcoms("return_value", dag_id=dag_id, run_id=run_id, task_id="score"):
        if isinstance(result, dict) and "run" in result:
            model, scoring_id = result["run"].split("/")[-2:]
            return serve_scores(Store.at(), model, scoring_id, part)
    raise Refusal(404, "This run has scored nothing yet.")


def accounts_of(run: DagRun) -> list[Account]:
    """Returns what there is to say about the run now, with what went wrong first."""
    if not any(task.operator in _OUR_TASKS for task in run.tasks):
        return [Account(Outcome("No outcome.", "Only ImagePipeline's DAGs have one to show here."))]
    accounts: dict[Outcome, Account] = {}  # Folds often fail alike.
    # A task that was cleared keeps its XComs until it starts again, so its state decides what counts.
    for state in ("failed", "up_for_retry", "success"):
        for task in _in_state(run, state):
            if outcome := _outcome_of(task):
                accounts.setdefault(outcome, Account(outcome, None if state == "success" else task))
    return list(accounts.values()) or [Account(_without_outcome(run))]


def _outcome_of(task: Task) -> Outcome | None:
    # An XCom backend may have left only a reference.
    told = Outcome(**task.xcom) if isinstance(task.xcom, dict) else None
    if task.state == "success":
        return told
    silent = "It left no message: its worker died, it timed out, or somebody marked it as failed."
    outcome = told or Outcome(f"Failed in {task.task_id}.", silent, tone="upset")
    if task.state == "up_for_retry":
        return replace(outcome, headline=f"{task.task_id} will be tried again.", tone="wary")
    return outcome


def _without_outcome(run: DagRun) -> Outcome:
    if run.state in ("success", "failed"):
        return Outcome("No outcome.", f'The run ended as "{run.state}" before any task had one to tell.')
    running = ", ".join(dict.fromkeys(task.task_id for task in _in_state(run, "running")))
    return Outcome(f"Running {running}." if running else "Waiting.", "The outcome will appear here.")


def _in_state(run: DagRun, state: str) -> list[Task]:
    return [task for task in run.tasks if task.state == state]


def _run(dag_id: str, run_id: str) -> DagRun:
    for run in dag_runs(dag_id, XCOM_KEY, 1, run_id=run_id):
        return run
    raise Refusal(404, f'{dag_id} has no run "{run_id}".')
