"""Apache Hadoop's own daemons on loopback, without Docker: `python docker/hadoop up`."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import daemons
import kerberos
from configuration import GPU_LABEL, NAME_SERVICE, PORTS, address, on_loopback, write_site_files

CACHE = Path(__file__).resolve().parents[2] / ".cache/hadoop"
MARKER = "development-cluster"
"""Only a folder with this file in it is ever emptied."""
_TRUST_THE_JARS = "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
"""Takes a quarter off the start of a JVM, and each application starts two."""


def client_variables(state: Path, secured: bool) -> dict[str, str]:
    java = shutil.which("java")
    if not java:
        raise SystemExit("The cluster needs Java 17, and there is no java on PATH.")
    # A JVM leaves a file in /tmp when it is killed, unless it keeps no performance data.
    java_options = "-XX:+UseSerialGC -XX:-UsePerfData"
    if secured:
        java_options += f" -Djava.security.krb5.conf={state}/kdc/krb5.conf"
    return {
        "JAVA_HOME": os.environ.get("JAVA_HOME") or str(Path(java).resolve().parents[1]),
        "JAVA_TOOL_OPTIONS": java_options,
        "HADOOP_CONF_DIR": f"{state}/conf",
        "PATH": f"{state}/bin:{os.environ['PATH']}:/usr/sbin",
        **(kerberos.variables(state) if secured else {}),
    }


def run(command: list[str], environment: Mapping[str, str]) -> None:
    subprocess.run(command, env=environment, check=True, capture_output=True, text=True)


def up(state: Path, jars: Path, secured: bool) -> dict[str, str]:
    """Starts an empty cluster, and returns the environment variables that point a client at it."""
    state.mkdir(parents=True, exist_ok=True)
    if any(state.iterdir()):
        raise SystemExit(f"{state} holds files that are not a cluster's. Give --state an empty folder.")
    state.chmod(0o700)  # It will hold keytabs, the keys that sign tokens, and every stored block.
    (state / MARKER).touch()
    client = client_variables(state, secured)
    environment = administrator = {**os.environ, **client}
    environment["JAVA_TOOL_OPTIONS"] += f" {_TRUST_THE_JARS}"  # Not for env.sh, and so for no other program.
    write_site_files(state, on_loopback(state, jars), secured)
    daemons.write_scripts(state, jars)
    if secured:
        kerberos.create_realm(state, environment)
        daemons.start(state, "kdc", ["krb5kdc", "-n"], environment)
        daemons.wait_for(state, "kdc", "")
        administrator = kerberos.log_in(state, "hadoop", environment)
        kerberos.log_in(state, "developer", environment)

    def start(*names: str) -> None:
        for name in names:
            daemons.start(state, name, daemons.java_command(state, jars, name), environment)

    start("resourcemanager")
    run([*daemons.java_command(state, jars, "namenode-1"), "-format", "-nonInteractive"], environment)
    quick_chmod = Path(__file__).with_name("QuickLocalFs.java")
    run(["javac", "-proc:none", "-cp", f"{jars}/*", "-d", f"{state}/conf", str(quick_chmod)], environment)
    shutil.copytree(state / "namenode-1", state / "namenode-2")
    start("namenode-1", "namenode-2", "datanode", "nodemanager-cpu")

    # A NodeManager's label is dropped unless the cluster knows it already.
    daemons.wait_for(state, "resourcemanager", "Transitioned to active state")
    run(["yarn", "rmadmin", "-addToClusterNodeLabels", GPU_LABEL], administrator)
    start("nodemanager-gpu")

    for name in ("namenode-1", "namenode-2"):
        daemons.wait_for(state, name, "processReport")
    # With the second one active, every client has to fail over from the first.
    run(["hdfs", "haadmin", "-transitionToActive", "namenode-2"], administrator)
    run(["hdfs", "dfs", "-chmod", "1777", "/"], administrator)
    for name in ("nodemanager-cpu", "nodemanager-gpu"):
        daemons.wait_for(state, name, "Registered with ResourceManager")

    exports = {**client, "PATH": f"{state}/bin"}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in exports.items()]
    (state / "env.sh").write_text(
        "".join(line + (':"$PATH"\n' if "PATH=" in line else "\n") for line in lines)
    )
    return {**environment, "PATH": f"{state}/bin:{os.environ['PATH']}"}


def down(state: Path) -> None:
    daemons.stop(state)
    if (state / MARKER).exists():
        run(["chmod", "-R", "u+w", str(state)], os.environ)  # NodeManagers write-protect their caches.
        # The marker goes last, so that an interrupted removal can be finished.
        for entry in sorted(state.iterdir(), key=lambda entry: entry.name == MARKER):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python docker/hadoop", description=__doc__)
    parser.add_argument("--jars", type=Path, default=CACHE / "jars")
    parser.add_argument("--state", type=Path, default=CACHE / "cluster", help="a folder that `down` empties")
    parser.add_argument(
        "--kerberos",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="require tickets and encrypt; without it, anyone who reaches loopback can run commands as you",
    )
    parser.add_argument(
        "action", choices=["up", "down", "run"], help="run is up, then the command, then down"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    state = options.state.resolve()

    if options.action == "down":
        down(state)
        return
    if options.kerberos:
        kerberos.require_programs()
    if daemons.running(state) or any(map(daemons.is_listening, PORTS)):
        raise SystemExit("A cluster is up already, or its ports are taken. `make cluster-down` stops it.")
    down(state)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started, stays_up = time.monotonic(), False
    try:
        environment = up(state, options.jars.resolve(), options.kerberos)
        print(f"hdfs://{NAME_SERVICE} and YARN (http://{address('resourcemanager', 1)}) are up", end=" ")
        print(f"after {time.monotonic() - started:.0f} s. To use them: . {state}/env.sh", flush=True)
        if options.action == "run":
            sys.exit(subprocess.call(options.command, env=environment))
        stays_up = True
    except subprocess.CalledProcessError as error:
        raise SystemExit(f"{error}\n{error.stderr[-3000:]}") from None
    finally:
        if not stays_up:
            down(state)


main()
