"""Starts, awaits and stops the cluster's processes."""

import shlex
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from configuration import HOST, PORTS, client_classpath, write_own_site_file

CLASSES = {
    "namenode": "org.apache.hadoop.hdfs.server.namenode.NameNode",
    "datanode": "org.apache.hadoop.hdfs.server.datanode.DataNode",
    "resourcemanager": "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager",
    "nodemanager": "org.apache.hadoop.yarn.server.nodemanager.NodeManager",
}
TOOLS = {
    "hdfs": {"dfs": "org.apache.hadoop.fs.FsShell", "haadmin": "org.apache.hadoop.hdfs.tools.DFSHAAdmin"},
    "yarn": {
        "application": "org.apache.hadoop.yarn.client.cli.ApplicationCLI application",
        "node": "org.apache.hadoop.yarn.client.cli.NodeCLI",
        "rmadmin": "org.apache.hadoop.yarn.client.cli.RMAdminCLI",
    },
}
START_SECONDS = 300
_QUICK_START = "-XX:TieredStopAtLevel=1"


def write_scripts(state: Path, jars: Path) -> None:
    """Maven's jars come without Hadoop's commands, and skein needs `yarn classpath --glob`."""
    (state / "bin").mkdir()
    classpath = shlex.quote(":".join(client_classpath(state, jars)))
    for name, tools in TOOLS.items():
        cases = "".join(f"    {tool}) main='{main}' ;;\n" for tool, main in tools.items())
        script = state / "bin" / name
        script.write_text(
            f"#!/bin/sh\nclasspath={classpath}\n"
            f'case "$1" in\n    classpath) echo "$classpath"; exit ;;\n{cases}'
            f'    *) echo "This {name} offers: classpath {" ".join(tools)}" >&2; exit 2 ;;\nesac\nshift\n'
            f'exec "$JAVA_HOME/bin/java" {_QUICK_START} -cp "$classpath" $main "$@"\n'
        )
        script.chmod(0o755)


def java_command(state: Path, jars: Path, daemon: str) -> list[str]:
    kind = daemon.partition("-")[0]
    return [
        "java",
        "-Xmx384m",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "-Dhadoop.log.level=INFO",
        # Environments pass through these two encrypted, and only the full compiler uses the CPU's AES.
        *([] if kind in ("datanode", "nodemanager") else [_QUICK_START]),
        "-cp",
        f"{write_own_site_file(state, daemon)}:{state}/conf:{jars}/*",
        CLASSES[kind],
    ]


def start(state: Path, daemon: str, command: list[str], environment: Mapping[str, str]) -> None:
    with (state / f"{daemon}.log").open("w") as log:
        process = psutil.Popen(
            command,
            env=environment,
            cwd=state,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (state / f"{daemon}.pid").write_text(str(process.pid))


def running(state: Path) -> dict[str, psutil.Process]:
    """By daemon. The working folder tells ours from a stranger that has since got the same number."""
    found = {}
    for file in state.glob("*.pid"):
        with suppress(psutil.Error):
            process = psutil.Process(int(file.read_text()))
            if Path(process.cwd()) == state:
                found[file.stem] = process
    return found


def is_listening(daemon: str) -> bool:
    with suppress(OSError), socket.create_connection((HOST, PORTS[daemon]), timeout=1):
        return True
    return False


def wait_for(state: Path, daemon: str, logged: str) -> None:
    """Waits for a line in the daemon's log. Its port opens well before it can serve."""
    log, deadline = state / f"{daemon}.log", time.monotonic() + START_SECONDS
    while logged not in (text := log.read_text(errors="replace")) or not is_listening(daemon):
        if daemon not in running(state) or time.monotonic() > deadline:
            raise SystemExit(f"The {daemon} did not start. {log} ends:\n{text[-3000:]}")
        time.sleep(0.2)


def stop(state: Path) -> None:
    """Kills the daemons and their containers. The cluster keeps nothing, so there is nothing to flush."""
    daemons = running(state).values()
    processes = [*daemons, *(child for daemon in daemons for child in daemon.children(recursive=True))]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
