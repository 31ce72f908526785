"""Tasks that each run one `imagepipeline` command as a subprocess.

None has a templated field, and no shell takes part, so whatever a user typed stays text.
"""

import json
import os
import shlex
import signal
import sys
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from shutil import which
from typing import IO, Any

from imagepipeline_airflow import outcomes
from imagepipeline_airflow.compat import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    BaseOperator,
    BaseOperatorLink,
    Context,
    due_date,
)
from imagepipeline_airflow.forms import Form, request_from
from imagepipeline_airflow.links import OutcomeLink, ReportLink, YarnLink, report_path, yarn_url
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.params import in_form_words
from imagepipeline_airflow.process import Command, started
from imagepipeline_data.errors import UserError, did_you_mean

Result = dict[str, Any]

_USER_ERROR = 2
_PAUSE = timedelta(seconds=20)


class CommandRefused(AirflowFailException):
    """The command found a mistake of the user's. Airflow does not retry it."""


class CommandFailed(AirflowException):
    """Any other failure of the command, which Airflow retries."""


def checked_params(context: Context, mistakes: Mistakes) -> dict[str, Any]:
    """The run's params. Airflow itself would accept a misspelt one, and run with the default."""
    known = list(context["dag"].params)
    for key in context["dag_run"].conf or {}:
        if key not in known:
            mistakes.add(
                UserError(f'The run\'s conf has the unknown key "{key}". {did_you_mean(key, known)}')
            )
    return dict(context["params"])


def is_backfill(context: Context) -> bool:
    return context["dag_run"].run_type == "backfill"


class CommandOperator(BaseOperator):
    """`python` is an interpreter that has ImagePipeline with TensorFlow and Beam. Airflow's own need not."""

    ui_color = "#d9e8fb"
    operator_extra_links: Sequence[BaseOperatorLink] = (OutcomeLink(), YarnLink())

    def __init__(self, *, python: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.python = python
        self.terminal: IO[str] | None = None
        """Takes the command's log in place of the task's, so that progress can be drawn as bars."""
        self.urls: dict[str, str] = {}
        self._command: Command | None = None
        self._was_stopped = False

    def perform(self, context: Context) -> Result:
        """Does the task's work. A `UserError` fails the task for good."""
        raise NotImplementedError

    def execute(self, context: Context) -> Result:
        try:
            return self.perform(context)
        except AirflowRescheduleException:
            raise
        except (UserError, AirflowFailException) as error:
            outcomes.of_mistake(str(error)).push(context)
            kind = CommandRefused if isinstance(error, CommandRefused) else AirflowFailException
            raise kind(str(error)) from None
        except Exception as error:
            outcomes.of_fault(self.task_id, str(error) or repr(error)).push(context)
            raise

    def call(self, context: Context, *arguments: str, stdin: bytes = b"") -> Result:
        python = self.python or os.environ.get("IMAGEPIPELINE_PYTHON") or sys.executable
        if not which(python):
            raise AirflowFailException(
                f'The interpreter "{python}" is not on this host. Correct IMAGEPIPELINE_PYTHON, '
                "or `python` in the DAG's default_args."
            )
        # -P keeps whatever lies in the worker's folder from shadowing a package.
        command_line = [python, "-P", "-m", "imagepipeline", *arguments, "--json"]
        self.log.info("Running %s", shlex.join(command_line))
        last_lines: deque[str] = deque(maxlen=200)
        with started(command_line, stdin, self.terminal) as command:
            self._command = command
            try:
                self._put_off_if_stopped()
                for line in command.log_lines():
                    line = in_form_words(line, context.get("params", {}).get("overrides") or ())
                    self.log.info("%s", line)
                    last_lines.append(line)
                    if url := yarn_url(line):
                        self.show_link(context, YarnLink(), url)
                status, output = command.wait()
            finally:
                self._command = None
        if status:
            self._put_off_if_stopped()
            raise (CommandRefused if status == _USER_ERROR else CommandFailed)(_cause(status, last_lines))
        return json.loads(output)

    def show_link(self, context: Context, link: BaseOperatorLink, url: str) -> None:
        """Airflow would leave the button empty until the task ends."""
        self.urls = self.urls | {link.xcom_key: url}
        context["ti"].xcom_push(link.xcom_key, url)

    def on_kill(self) -> None:
        self._was_stopped = True
        if self._command:
            self._command.stop()

    def _put_off_if_stopped(self) -> None:
        """A worker that shuts down is no fault of the task's, so it must not use up a retry.

        If the stop came from marking or clearing the task, Airflow keeps the state that the user chose.
        """
        if self._was_stopped:
            self.log.info(
                "Airflow has stopped this task. When it runs again, it resumes from what is stored."
            )
            raise AirflowRescheduleException(datetime.now(UTC) + _PAUSE)


class IngestOperator(CommandOperator):
    """Turns the trigger's params into a job, and freezes it as the run that the other tasks work on."""

    operator_extra_links = (OutcomeLink(), ReportLink())

    def __init__(self, *, form: Form, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.form = form

    def perform(self, context: Context) -> Result:
        mistakes = Mistakes()
        request = request_from(self.form, checked_params(context, mistakes), mistakes)
        options = [f"--set={override}" for override in request.overrides]
        # Other runs take the source as it is now, whether or not they have a logical date.
        if is_backfill(context):
            self._wait_for_earlier_dates(context)
            options.append(f"--as-of={due_date(context['dag_run']).isoformat()}")
        result = self.call(context, "stage", "ingest", request.job, *options, stdin=request.text)
        self.show_link(context, ReportLink(), report_path(result["run"]))
        return result

    def _wait_for_earlier_dates(self, context: Context) -> None:
        """A backfill ignores its DAG's `max_active_runs`, and by default starts ten dates at once."""
        if earlier := context["ti"].get_previous_dagrun(state="running"):
            self.log.info("Waiting for %s to end", earlier.run_id)
            raise AirflowRescheduleException(datetime.now(UTC) + _PAUSE)


class StageOperator(CommandOperator):
    """A stage after ingest. The task's id is the stage's name."""

    operator_extra_links = (OutcomeLink(), ReportLink(), YarnLink())

    def perform(self, context: Context) -> Result:
        return self.run_stage(context, self.task_id)

    def run_stage(self, context: Context, stage: str, *options: str) -> Result:
        run = result_of("ingest", context)["run"]
        self.show_link(context, ReportLink(), report_path(run))
        return self.call(context, "stage", stage, run, *options)


class FoldOperator(StageOperator):
    def __init__(self, *, fold: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.fold = fold

    def perform(self, context: Context) -> Result:
        return self.run_stage(context, "fold", f"--fold={self.fold}")


class EvaluateOperator(StageOperator):
    """A job with folds may reach a DAG that has no task for them. Then they run here, one after another."""

    def perform(self, context: Context) -> Result:
        if "fold" not in self.upstream_task_ids:
            for fold in range(result_of("ingest", context)["folds"]):
                self.run_stage(context, "fold", f"--fold={fold}")
        return self.run_stage(context, "evaluate")


class AlertOperator(BaseOperator):
    """Turns the run red, and so fires its callbacks and e-mails, for a result that somebody must look at."""

    ui_color = "#fdecd2"
    operator_extra_links = (OutcomeLink(),)

    def alarm(self, context: Context) -> outcomes.Outcome | None:
        raise NotImplementedError

    def execute(self, context: Context) -> None:
        if outcome := self.alarm(context):
            # An e-mail needs the whole text. The run's page has the rest from the task before.
            outcomes.Outcome(outcome.headline, outcome.text.splitlines()[0], tone="upset").push(context)
            raise AirflowFailException(f"{outcome.headline} {outcome.text}")


def result_of(task_id: str, context: Context) -> Result:
    """What that task's command printed, in this DAG run."""
    result = context["ti"].xcom_pull(task_ids=task_id, map_indexes=None)
    if result is None:
        raise AirflowFailException(f"{task_id} has left no result in this DAG run. Clear that task.")
    return result


def _cause(status: int, lines: Sequence[str]) -> str:
    if status < 0:
        hint = " The host may have run out of memory." if status == -signal.SIGKILL else ""
        return f"The command was ended by a signal: {signal.strsignal(-status)}.{hint}"
    starts = [index for index, line in enumerate(lines) if line.startswith(("Error: ", "Traceback "))]
    errors = [index for index in starts if lines[index].startswith("Error: ")]
    # Our own message may quote a container's traceback, so it is looked for first.
    start = (errors or starts or [max(len(lines) - 5, 0)])[-1]
    message = "\n".join(list(lines)[start:]).removeprefix("Error: ")
    return message or f"The command ended with status {status}."
