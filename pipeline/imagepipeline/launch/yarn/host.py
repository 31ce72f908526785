"""Hadoop and Java on the submitting host: as the job gives them, or else as they can be found."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from imagepipeline.spec.cluster import HadoopSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.hdfs_site import Site, find_conf_dir

_USUAL_HOMES = ("/usr/lib/hadoop", "/opt/hadoop", "/usr/local/hadoop")


def java_home(settings: HadoopSettings) -> Path:
    if given := settings.java_home or os.environ.get("JAVA_HOME"):
        if not Path(given, "bin/java").is_file():
            origin = "cluster.hadoop.java_home" if settings.java_home else "JAVA_HOME"
            raise UserError(f"{origin} is {given}, which has no bin/java. Give the folder of Hadoop's Java.")
        return Path(given)
    if java := shutil.which("java"):
        return Path(java).resolve().parents[1]
    raise UserError(
        "Submitting to YARN needs Java. Install it, or set JAVA_HOME or cluster.hadoop.java_home."
    )


def yarn_command(settings: HadoopSettings) -> Path:
    if settings.home:
        folders = [f"{settings.home}/bin"]
    else:
        homes = filter(None, (os.environ.get("HADOOP_HOME"), *_USUAL_HOMES))
        folders = [*os.get_exec_path(), *(f"{home}/bin" for home in homes)]
    if command := shutil.which("yarn", path=os.pathsep.join(folders)):
        return Path(command)
    where = f"in {settings.home}/bin" if settings.home else "on PATH"
    raise UserError(f"Hadoop's `yarn` command is not {where}. Set cluster.hadoop.home to Hadoop's folder.")


def site(settings: HadoopSettings) -> Site:
    in_home = Path(settings.home, "etc/hadoop") if settings.home else None
    folder = Path(settings.conf_dir) if settings.conf_dir else find_conf_dir() or in_home
    if folder is None or not (folder / "yarn-site.xml").is_file():
        problem = f"{folder} holds no yarn-site.xml" if folder else "Hadoop's settings were not found"
        raise UserError(f"{problem}. Set HADOOP_CONF_DIR to the folder of the cluster's *-site.xml files.")
    return Site.read(folder)


def driver_variables(settings: HadoopSettings) -> dict[str, str]:
    return {
        "JAVA_HOME": str(java_home(settings)),
        "HADOOP_CONF_DIR": str(site(settings).folder),
        "PATH": os.pathsep.join([str(yarn_command(settings).parent), *os.get_exec_path()]),
        **({"HADOOP_HOME": settings.home} if settings.home else {}),
    }


@contextmanager
def environ_with(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Sets variables for the block, for libraries that read nothing else. None unsets one."""
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def without_proxy() -> AbstractContextManager[None]:
    """gRPC would reach skein's driver and master through the web proxy. It looks when a channel opens."""
    return environ_with(dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy")))


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
