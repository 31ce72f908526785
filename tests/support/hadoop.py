"""The development cluster that this process's environment points at, as tests and benchmarks handle it."""

import os
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

NAME_SERVICE = "hdfs://development"
HOME = "/user/developer"
NAMENODE_PORTS = {"namenode-1": 19100, "namenode-2": 19200}
ACTIVE_NAMENODE = "namenode-2"
NODE_PAGES = {"cpu": "localhost:19501", "gpu": "localhost:19601"}


def state():
    return Path(os.environ["HADOOP_CONF_DIR"]).parent


def daemon(name):
    return psutil.Process(int((state() / f"{name}.pid").read_text()))


@contextmanager
def frozen(name):
    process = daemon(name)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def ticket(user, file, *options):
    """The environment of a process that has its own ticket, in `file`."""
    environment = {**os.environ, "KRB5CCNAME": str(file)}
    principal = "hadoop/localhost" if user == "hadoop" else user
    subprocess.run(
        ["kinit", *options, "-kt", state() / f"kdc/{user}.keytab", principal], env=environment, check=True
    )
    return environment


def processes_of(app_id, container="", module="imagepipeline.launch"):
    """Those of our NodeManagers' descendants that run the module for the application."""
    found = []
    for node in NODE_PAGES:
        for process in daemon(f"nodemanager-{node}").children(recursive=True):
            with suppress(psutil.Error):
                variables, command = process.environ(), process.cmdline()
                is_ours = app_id in process.cwd() and variables.get("SKEIN_CONTAINER_ID", "").startswith(
                    container
                )
                if is_ours and "-m" in command and command[-1].startswith(module):
                    found.append(process)
    return found


def worker_of(app_id, container):
    (process,) = processes_of(app_id, container, "imagepipeline.launch.worker")
    return process


def node_files(node, folder):
    return sorted((state() / f"nodemanager-{node}/local/usercache/developer" / folder).glob("*"))


def application_ids(log):
    return re.findall(r"YARN application: http://\S+/(application_\d+_\d+)", log)


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.1)
    return result


class Submitter:
    """A command in the background, with its output in a file."""

    def __init__(self, command, log, **options):
        self._log = log
        with log.open("w") as stream:
            self.process = subprocess.Popen(command, stdout=stream, stderr=stream, **options)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def app_id(self):
        self.wait_for("YARN application: ")
        return application_ids(self.log)[-1]

    def wait_for(self, *texts):
        wait_until(lambda: self.process.poll() is not None or all(text in self.log for text in texts))
        assert all(text in self.log for text in texts), self.log

    def finish(self, status):
        assert self.process.wait(1500) == status, self.log
        return self.log
