"""Gets a Python environment into HDFS, once, and says how a container starts it."""

import logging
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.yarn import host
from imagepipeline.launch.yarn.packing import extra_of, installed_closure, pack, packing_key
from imagepipeline.spec import Job
from imagepipeline.spec.cluster import EnvironmentSettings, Role
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.leases import hold

_SKEIN = ("skein", "setuptools")  # skein 0.8.2 imports distutils, which Python 3.12 gets from setuptools.
TRAINING = ("imagepipeline[train]", *_SKEIN)
PREPROCESSING = ("imagepipeline[beam]", *_SKEIN)
_NEVER_LOADED = ("nvidia-nvshmem-cu12",)  # 910 MiB, which are not where TensorFlow 2.22 looks for them.
LINK = "environment"
"""What the archive is called in a container's working folder."""

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Environment:
    archive: str | None
    """Its URI, with the name service or NameNode spelt out."""
    command: str
    """Shell code that runs the interpreter on `"$@"`."""


def uses_gpus(job: Job, role: Role) -> bool:
    return bool(job.cluster.role(role).gpus) or (job.train.device == "gpu" and role in ("chief", "worker"))


def training_needs(job: Job, role: Role) -> tuple[EnvironmentSettings, tuple[str, ...]]:
    """Returns a role's environment, and what goes into that if it is packed."""
    cluster = job.cluster
    settings = (uses_gpus(job, role) and cluster.gpu_environment) or cluster.environment
    if settings.archive or settings.python or not (uses_gpus(job, role) and settings.cuda):
        return settings, TRAINING
    try:
        cuda = tuple(name for name in extra_of("tensorflow", "and-cuda") if name not in _NEVER_LOADED)
        installed_closure(cuda)
    except UserError:
        setting = f"cluster.{role}.gpus" if cluster.role(role).gpus else "train.device: gpu"
        raise UserError(
            f"{setting} needs CUDA in the environment that is packed from {sys.prefix}. "
            "Install ImagePipeline's `gpu` extra there, as `make setup GPU=1` does. If the nodes have CUDA "
            "and cuDNN, set cluster.gpu_environment.cuda to false. For ROCm, give that an `archive`."
        ) from None
    return settings, (*TRAINING, *cuda)


def provide(run: Run, settings: EnvironmentSettings, requirements: tuple[str, ...]) -> Environment:
    if settings.python:
        return Environment(None, f'{shlex.quote(settings.python)} "$@"')
    python = shlex.quote(settings.base_python or _PYTHON)
    if not settings.archive:
        packages = f"venv/lib/{_PYTHON}/site-packages"
        return Environment(
            _for_yarn(run, _packed(run, requirements + settings.packages)),
            f"{python} -m venv --without-pip venv && rmdir {packages} && "
            f'ln -s "$PWD/{LINK}" {packages} && "$PWD/venv/bin/python" "$@"',
        )
    archive = _for_yarn(run, _uploaded(run, Location.parse(settings.archive)))
    if archive.endswith((".pex", ".pex.zip")):
        # tf-yarn 0.7.0 would have it unpacked into a new folder in /tmp, which nobody removes.
        pex = 'PEX_ROOT="$PWD/pex" PEX_EXTRA_SYS_PATH="$PYTHONPATH"'
        return Environment(archive, f'{pex} {python} "$PWD/{LINK}" "$@"')
    return Environment(archive, f'PATH="$PWD/{LINK}/bin:$PATH" "$PWD/{LINK}/bin/python" "$@"')


def check_archive(archive: Location) -> tuple[int, int]:
    """Checks a packed environment, and returns its size and time."""
    entry = archive.stat()
    if entry is None or entry.is_folder:
        raise UserError(f"An environment's `archive` is {archive}, and there is no such file.")
    return entry.size, entry.modified_ns


def _packed(run: Run, requirements: tuple[str, ...]) -> Location:
    if sys.platform != "linux":
        raise UserError(
            "Only Linux can pack an environment for the nodes. Give it an `archive` or a `python`."
        )
    distributions = installed_closure(requirements)

    def write(draft: Location) -> Json:
        with (draft / "environment.tar").create() as stream:
            pack(distributions, stream)
        return {"python": _PYTHON, "packages": {each.name: each.version for each in distributions}}

    return _kept(run, packing_key(distributions), write) / "environment.tar"


def _uploaded(run: Run, archive: Location) -> Location:
    version = check_archive(archive)
    if not archive.is_local:
        return archive
    # YARN goes by the ending, and passes the rest of the name through a URL and a shell.
    name = "environment" + next(
        end for end in (".pex.zip", ".tar.gz", archive.name[-4:]) if archive.name.endswith(end)
    )

    def write(draft: Location) -> Json:
        log.info("Uploading %s", archive)
        archive.copy_to(draft / name)
        return {"archive": archive.name}

    return _kept(run, key_of(archive.uri, version), write) / name


def _kept(run: Run, key: str, write: Callable[[Location], Json]) -> Location:
    elsewhere = run.job.cluster.environment_store
    store = Store.at(elsewhere) if elsewhere else run.store
    if store.root.is_local:
        raise UserError(
            f"cluster.environment_store is {elsewhere}, which the nodes cannot reach. Give an hdfs:// URI."
        )
    folder = layout.ENVIRONMENTS.at(store, key)
    if store == run.store:
        run.pin(folder)
    if not store.finished(folder):
        with hold(store, f"environments/{key}"):
            store.build(folder, write)
    return folder


def _for_yarn(run: Run, archive: Location) -> str:
    if {"?", "#"} & set(archive.path):
        raise UserError(
            f"YARN cannot fetch {archive}, which has ? or # in it. "
            "Set cluster.environment_store to a plainer path."
        )
    site = host.site(run.job.cluster.hadoop)
    origin, default = site.full_origin(archive.origin), site.properties.get("fs.defaultFS", "").rstrip("/")
    if default.startswith("hdfs://") and origin == site.full_origin(default):
        return origin + archive.path if site.is_single_namenode_service(default) else default + archive.path
    log.warning(
        "%s is not under fs.defaultFS (%s), so it is copied for each application and no node caches it. %s",
        archive,
        default,
        "Set cluster.environment_store to a path under that."
        if default.startswith("hdfs://")
        else "Give this host Hadoop settings whose fs.defaultFS is an hdfs:// URI.",
    )
    return origin + archive.path
