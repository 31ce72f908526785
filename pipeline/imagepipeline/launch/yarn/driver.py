"""The ResourceManager, through skein's Java driver, with a deadline on each call."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import skein
from skein.exceptions import SkeinError

from imagepipeline.launch.yarn import host
from imagepipeline.spec.cluster import HadoopSettings
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.internals import require_internals

_CALL_SECONDS = 90
_SUBMIT_SECONDS = 600  # Submitting uploads files.
_LIVE = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING")
_REFUSALS = (
    "InvalidResourceRequestException",
    "InvalidLabelResourceRequestException",
    "Invalid resource request",
    "unknown queue",
    "non-leaf queue",
    "does not have permission to submit",
    "cannot submit applications",
    "Permission denied: user=",
)


class Driver(skein.Client):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        require_internals("skein", skein.Client, "_call", "__del__")
        super().__init__(*arguments, **options)

    def _call(self, method: str, req: Any, timeout: float | None = None) -> Any:
        seconds = timeout or (_SUBMIT_SECONDS if method == "submit" else _CALL_SECONDS)
        try:
            return super()._call(method, req, seconds)
        except TimeoutError:
            raise RetriableError(
                f"YARN did not answer within {seconds} s. Try again once it is back."
            ) from None
        except SkeinError as error:
            raise explained(f"YARN failed: {error}") from None

    def __del__(self) -> None:
        """`start_driver` has closed it. skein's second try prints a traceback at the interpreter's exit."""

    def live_applications(self, tag: str) -> list[str]:
        return [report.id for report in self.get_applications(states=_LIVE) if tag in report.tags]


def explained(message: str) -> UserError | RetriableError:
    """Tells a request that YARN will never grant from a fault, and drops Java's stack trace."""
    message = "\n".join(
        line for line in message.strip().splitlines() if not line.startswith(("\tat ", "\t..."))
    )
    if "virtual memory used" in message and "beyond physical" not in message:
        return UserError(
            f"{message[-600:]}\nYARN killed a container for virtual memory, of which TensorFlow maps far "
            "more than it uses. Have yarn.nodemanager.vmem-check-enabled turned off, or raise the role's "
            "memory until yarn.nodemanager.vmem-pmem-ratio times that is enough. With GPUs it never is."
        )
    if wanted := re.search(r"version `GLIBC_([\d.]+)' not found", message):
        return UserError(
            f"{message[-1500:]}\nA packed library needs glibc {wanted[1]}, and the node's is older. "
            "Submit from a host with the nodes' system, or build an `archive` for the environment on one."
        )
    if any(words in message for words in _REFUSALS):
        return UserError(f"{message}\nCheck cluster.queue, and each role's memory, vcores and node_label.")
    if any(
        words in message for words in ("Kerberos ticket not found", "GSSException", "GSS initiate failed")
    ):
        return RetriableError(
            f"{message}\nThe Kerberos ticket is missing or has expired. Run kinit and try again."
        )
    return RetriableError(message)


@contextmanager
def start_driver(settings: HadoopSettings) -> Iterator[Driver]:
    """The driver gets a certificate of its own, so that nothing depends on `~/.skein`."""
    with tempfile.NamedTemporaryFile(prefix="imagepipeline-driver-") as log:
        try:
            with host.environ_with(host.driver_variables(settings)), host.without_proxy():
                driver = Driver(
                    security=skein.Security.new_credentials(),
                    log=log.name,
                    java_options=["-Xmx256m", "-XX:TieredStopAtLevel=1", *settings.java_options],
                )
        except (SkeinError, CalledProcessError) as error:
            output = Path(log.name).read_text(errors="replace")[-2000:]
            raise UserError(
                f"Hadoop's client did not start. Check cluster.hadoop.\n{error}\n{output}"
            ) from None
        with driver:
            yield driver
