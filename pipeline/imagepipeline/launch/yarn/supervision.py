"""Follows one application, in the same way whether this process submitted it or found it running."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import skein
from skein.exceptions import SkeinError

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.yarn.driver import Driver, explained
from imagepipeline.launch.yarn.master import SILENCE_SECONDS, Master
from imagepipeline.launch.yarn.relay import log_output
from imagepipeline.launch.yarn.services import start_logs
from imagepipeline_data.errors import RetriableError, UserError

POLL_SECONDS = 0.5
LEASE_SECONDS = 20
"""How long a retry waits for a submitter that has died."""
_REMIND_SECONDS = 60

log = logging.getLogger(__name__)


def tag_of(key: str) -> str:
    return f"imagepipeline-{key}"


@contextmanager
def killed_on_interrupt(driver: Driver, tag: str) -> Iterator[None]:
    """Ctrl-C and SIGTERM kill the application. An outage leaves it running for the retry to attach to."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        # By tag, because the interrupt may have come between the submission and its answer.
        for application in driver.live_applications(tag):
            log.info("Killing %s", application)
            driver.kill_application(application)
        raise


class Application:
    def __init__(self, driver: Driver, app_id: str, security: skein.Security, run: Run) -> None:
        self.id = app_id
        self.master: Master | None = None
        self.report = driver.application_report(app_id)
        self._driver, self._security, self._run = driver, security, run
        self._started = self._reminded = time.monotonic()
        self._placed: set[str] = set()
        self._lost: set[str] = set()
        self._is_complete = False
        self._heard_at: float | None = None
        log.info("YARN application: %s", self.report.tracking_url)

    def poll(self, task: LaunchSpec | None = None) -> bool:
        """Logs news, and returns whether the application still runs. Kills it if its task cannot succeed."""
        self.report = self._driver.application_report(self.id)
        if self.report.final_status != "UNDEFINED":
            return False
        if self.report.state != "RUNNING":
            self._wait_for("the application master", self.report.diagnostics)
            return True
        self.master = self.master or Master(f"{self.report.host}:{self.report.port}", self.id, self._security)
        try:
            self._note_placements(self.master)
            log_output(self.master)
            if task:
                self.master.fail_if_containers_lost(task)
            self._heard_at = time.monotonic()
        except SkeinError:  # Mostly the master is ending, and the next report will say how.
            if self._heard_at and time.monotonic() - self._heard_at > SILENCE_SECONDS:
                self.kill()
                raise RetriableError(
                    f"{self.id} was killed, since its master's node {self.report.host} has stopped answering."
                ) from None
        return True

    def kill(self) -> None:
        self._driver.kill_application(self.id)

    def failure(self) -> UserError | RetriableError:
        """Explains why the application ended, going by what YARN and the start-up scripts say."""
        if self.report.final_status == "KILLED":
            return RetriableError(f"{self.id} was killed: {self.report.diagnostics}")
        if logs := (folder := start_logs(self._run) / self.id).entries():
            first = min(logs, key=lambda entry: entry.modified_ns).name
            output = (folder / first).read_bytes().decode(errors="replace")[-6000:]
            return explained(
                f"The container {first} of {self.id} failed outside its task. If its Python cannot start, "
                f"check the environment's settings under `cluster`.\n{output}"
            )
        return explained(f"{self.id} ended without its output: {self.report.diagnostics}")

    def _note_placements(self, master: Master) -> None:
        containers = master.containers()
        for name, container in containers.items():
            if container.state in ("FAILED", "KILLED") and name not in self._lost:
                self._lost.add(name)
                log.info("%s was lost. %s", name, container.exit_message)
            if container.yarn_container_id and name not in self._placed:
                self._placed.add(name)
                log.info(
                    "%s is %s on %s", name, container.yarn_container_id, container.yarn_node_http_address
                )
        waiting = [name for name, each in containers.items() if each.state in ("WAITING", "REQUESTED")]
        if waiting and not self._is_complete:
            self._wait_for(", ".join(waiting), "")
        elif containers:
            self._is_complete = True

    def _wait_for(self, what: str, reason: str) -> None:
        now, minutes = time.monotonic(), self._run.job.cluster.wait_minutes
        if now - self._started > 60 * minutes:
            self.kill()
            raise RetriableError(
                f'The queue "{self.report.queue}" had no room for {what} within '
                f"{minutes:g} minutes. Try again, ask for fewer or smaller containers, "
                f"or raise cluster.wait_minutes. {reason}"
            )
        if now - self._reminded > _REMIND_SECONDS:
            self._reminded = now
            log.info("Waiting for YARN to place %s. %s", what, reason)
