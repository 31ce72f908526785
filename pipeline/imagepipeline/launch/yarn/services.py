"""What every application of ours tells YARN: its files, its start-up script and who may see it.

YARN pastes a container's environment variables into a shell script unquoted, and tf-yarn does the same
with `pre_script_hook`. So the user's values are exported, quoted, by our script, and ours travel in a file.
"""

import re
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import skein

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import Run
from imagepipeline.hooks import code_files
from imagepipeline.launch.access import access_variables
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.yarn import host
from imagepipeline.launch.yarn.environments import LINK, Environment
from imagepipeline.launch.yarn.master import EXPLAINED, SHIPPED, TASK_FILE
from imagepipeline.launch.yarn.packing import pack_files, with_bytecode
from imagepipeline.spec.cluster import ContainerSettings
from imagepipeline_data.cores import thread_variables
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store

INTERPRETER = "interpreter"
"""The shell function that `script_head` defines."""


def start_logs(run: Run) -> Location:
    """Where containers whose Python never started leave their output. Their shell cannot write to S3."""
    elsewhere = run.job.cluster.environment_store
    store = Store.at(elsewhere) if elsewhere and run.store.root.is_on_s3 else run.store
    return layout.TASKS.at(store, key_of(run.folder.uri, "start-logs"))


def pack_code(run: Run, scratch: Path, task: LaunchSpec | None = None) -> Path:
    """Our code, the job's, and the task if there is one. None of it is part of an environment."""
    files = code_files(run.job)
    if task:
        files[TASK_FILE] = scratch / TASK_FILE
        files[TASK_FILE].write_text(task.to_json())
    for package in (sys.modules["imagepipeline"], sys.modules["imagepipeline_data"]):
        folder = Path(package.__path__[0])
        for file in sorted(folder.rglob("*")):
            if "__pycache__" not in file.parts and file.is_file():
                files.update(with_bytecode(file.relative_to(folder.parent).as_posix(), file))
    with (scratch / "shipped.tar").open("wb") as stream:
        pack_files(files, stream)
    return scratch / "shipped.tar"


@dataclass(frozen=True)
class Blueprint:
    """What the services of one application share."""

    run: Run
    code: Path
    origins: Collection[str] = ()
    """The file systems that hold pictures which the containers read."""

    def files(self, environment: Environment) -> dict[str, skein.File]:
        files = {SHIPPED: skein.File(str(self.code), type="archive")}
        if environment.archive:
            # A node keeps a private file for the user's next application. The default kind it does not.
            kind = "file" if environment.archive.endswith(".pex") else "archive"
            files[LINK] = skein.File(environment.archive, type=kind, visibility="private")
        return files

    def script_head(self, settings: ContainerSettings, environment: Environment) -> str:
        access = access_variables(self.run, reads_s3=any(each.startswith("s3:") for each in self.origins))
        variables = access | thread_variables(settings.vcores) | self.run.job.cluster.env | settings.env
        exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
        logs = f'{shlex.quote(start_logs(self.run).uri)}/"$SKEIN_APPLICATION_ID"'
        return f"""\
# YARN removes the working folder with the container, so whatever a library writes has to land in it.
mkdir -p tmp
export HOME="$PWD" TMPDIR="$PWD/tmp"
{exports}
export PYTHONPATH="$PWD/{SHIPPED}${{PYTHONPATH:+:$PYTHONPATH}}"
{INTERPRETER}() {{
    set +x
    {{ {environment.command}; }} 2>start.log
    status=$?
    cat start.log >&2
    if [ $status != 0 ] && [ $status != {EXPLAINED} ] && [ $status -lt 128 ]; then
        PATH="$PATH:$HADOOP_HOME/bin:$HADOOP_HDFS_HOME/bin"
        hdfs dfs -mkdir -p {logs} && hdfs dfs -put start.log {logs}/"$SKEIN_CONTAINER_ID"
    fi
    exit $status
}}
"""

    def name(self, stage: str) -> str:
        return f"{self.run.job.cluster.application_name or self.run.job.name} {stage}"

    def acls(self) -> skein.ACLs:
        lists = {key: list(names) for key, names in self.run.job.cluster.acls}
        return skein.ACLs(enable=True, ui_users=lists["view_users"], **lists)

    def master(self, security: skein.Security) -> skein.Master:
        # A JVM reserves 1.2 GiB for classes and code, which YARN's check of virtual memory would count.
        small = ["-XX:CompressedClassSpaceSize=64m", "-XX:ReservedCodeCacheSize=48m"]
        options = ["-XX:TieredStopAtLevel=1", *small, *self.run.job.cluster.hadoop.java_options]
        # Not JAVA_TOOL_OPTIONS, in which the nodes may have settings of their own.
        return skein.Master(security=security, env={"_JAVA_OPTIONS": " ".join(options)})

    def file_systems(self) -> list[str]:
        """Those that containers need a delegation token for."""
        site = host.site(self.run.job.cluster.hadoop)
        named = re.findall(r'"(hdfs://[^/"]*)', self.run.job.model_dump_json())
        origins = (self.run.store.root.origin, *named, *self.origins)
        return sorted({site.full_origin(origin) for origin in origins if origin.startswith("hdfs:")})
