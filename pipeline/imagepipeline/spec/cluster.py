"""The `cluster` section of a job: where the work runs, and in how many processes."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from imagepipeline_data.settings import PathSetting, Settings

Role = Literal["chief", "worker", "ps", "evaluator"]
ROLES: tuple[Role, ...] = ("chief", "worker", "ps", "evaluator")

ARCHIVE_SUFFIXES = (".pex", ".pex.zip", ".zip", ".tar", ".tar.gz", ".tgz")


def _mebibytes(value: Any) -> Any:
    if not isinstance(value, str) or value.isdecimal():
        return value
    # Hadoop and Spark write 4g for 4 GiB.
    size = value + "iB" if value.lower().endswith(("m", "g", "t")) else value
    try:
        return -(-TypeAdapter(ByteSize).validate_python(size) // 2**20)
    except ValueError:
        raise ValueError(f'"{value}" is not a size. Write it as "4 GiB", or as a number of MiB.') from None


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Memory = Annotated[PositiveInt, BeforeValidator(_mebibytes)]
Variables = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Annotated[str, BeforeValidator(_as_text)]
]


class ContainerSettings(Settings):
    memory: Memory | None = None
    """A size such as `8 GiB`, or a number of MiB. The default is 4 GiB on YARN, and the site's elsewhere."""
    vcores: PositiveInt = 1
    """The cores that each process asks for and uses."""
    node_label: str | None = None
    """The YARN node label to run under, in its exact letter case."""
    env: Variables = Field(default_factory=dict)
    """Environment variables, on top of the cluster's `env`. Values are taken literally."""

    @property
    def mebibytes(self) -> int:
        return self.memory or 4096


class RoleSettings(ContainerSettings):
    instances: NonNegativeInt | None = None
    """How many processes have this role. The default is one chief and nothing else."""
    gpus: NonNegativeInt = 0
    """The GPUs of each process. One that asked for a GPU and sees none fails at once."""


class PreprocessContainers(ContainerSettings):
    instances: PositiveInt = 2
    """How many containers decode pictures."""
    memory: Memory = 2048
    """A size such as `8 GiB`, or a number of MiB."""
    queue: str | None = None
    """Their YARN queue. The default is the cluster's `queue`."""


class EnvironmentSettings(Settings):
    """The Python that containers run. By default it is packed from the submitter's own."""

    packages: tuple[str, ...] = ()
    """Installed packages to pack besides ours, such as what a hook imports."""
    cuda: bool = True
    """Pack the `gpu` extra for roles that use GPUs. Turn it off where the nodes have CUDA and cuDNN."""
    archive: PathSetting | None = None
    """Your own environment: a pex, or an archive with `bin/python` such as conda-pack makes."""
    python: str | None = None
    """An interpreter that the nodes already have, with everything installed."""
    base_python: str | None = None
    """The nodes' bare interpreter, which runs a packed environment or a pex. The default is `python3.N`."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        given = [key for key in ("packages", "archive", "python") if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each say what the environment is. Keep one of them.")
        if self.python and self.base_python:
            raise ValueError(
                "base_python runs what is shipped, and with python nothing is. Keep one of them."
            )
        if self.archive and not self.archive.endswith(ARCHIVE_SUFFIXES):
            raise ValueError(f'archive is "{self.archive}", and must end in {", ".join(ARCHIVE_SUFFIXES)}')
        return self


class AclSettings(Settings):
    """Who else may see or kill an application. `*` is everybody."""

    view_users: tuple[str, ...] = ()
    """Users who may see it."""
    view_groups: tuple[str, ...] = ()
    """Groups that may see it."""
    modify_users: tuple[str, ...] = ()
    """Users who may kill it."""
    modify_groups: tuple[str, ...] = ()
    """Groups that may kill it."""


class HadoopSettings(Settings):
    """Hadoop and Java on the submitting host. What is left out is discovered."""

    home: PathSetting | None = None
    """Hadoop's folder. The default is from `yarn` on PATH, HADOOP_HOME or the usual folders."""
    conf_dir: PathSetting | None = None
    """Its settings, for submitting only. The default is HADOOP_CONF_DIR, or the usual folders."""
    java_home: PathSetting | None = None
    """Java's folder. The default is from JAVA_HOME, or `java` on PATH."""
    java_options: tuple[str, ...] = ()
    """Options for the JVM that submits and for the application master."""


class ClusterSettings(Settings):
    launcher: Literal["local", "yarn", "mpi", "slurm", "ray", "manual"] = "local"
    """What starts the processes."""
    strategy: Literal["all_reduce", "parameter_server", "sync_parameter_server"] = "all_reduce"
    """How several processes share the training."""
    spares: NonNegativeInt = 0
    """Under `sync_parameter_server`, how many of the slowest workers a step does not wait for."""
    communication: Literal["auto", "nccl", "ring"] = "auto"
    """How all-reduce exchanges gradients between GPUs. `auto` is NCCL, unless processes share a card."""
    chief: RoleSettings = Field(default_factory=RoleSettings)
    """The process that leads the training."""
    worker: RoleSettings = Field(default_factory=RoleSettings)
    """Processes that work beside the chief."""
    ps: RoleSettings = Field(default_factory=RoleSettings)
    """Parameter servers, which hold the weights."""
    evaluator: RoleSettings = Field(default_factory=RoleSettings)
    """A process that scores checkpoints while the others train."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for every launched process."""
    staging_mb: PositiveInt = 2048
    """The local disk that a process may fill with shards from a remote store."""

    hosts: PathSetting | None = None
    """A host map: which hosts and GPUs take part."""
    ray_address: str | None = None
    """The Ray cluster to join. The default is the one that `ray start` or RAY_ADDRESS names."""

    application_name: str | None = None
    """What YARN lists an application as, before the stage's name. The default is the job's name."""
    queue: str = "default"
    """The YARN queue."""
    acls: AclSettings = Field(default_factory=AclSettings)
    """Who else may see or kill a YARN application. `*` is everybody."""
    wait_minutes: PositiveFloat = 120
    """How long a task may wait for YARN or Ray to place its processes, or for local GPUs to be free."""
    preprocess: PreprocessContainers = Field(default_factory=PreprocessContainers)
    """The containers that Beam decodes pictures in."""
    environment: EnvironmentSettings = Field(default_factory=EnvironmentSettings)
    """The Python of training's containers. By default it is packed from the submitter's own."""
    gpu_environment: EnvironmentSettings | None = None
    """The Python of roles that use GPUs. The default is `environment`."""
    preprocess_environment: EnvironmentSettings = Field(default_factory=EnvironmentSettings)
    """The Python of Beam's containers."""
    environment_store: PathSetting | None = None
    """The store that keeps uploaded environments. The default is the run's, unless that is on S3."""
    hadoop: HadoopSettings = Field(default_factory=HadoopSettings)
    """Where Hadoop and Java are on the submitting host. What is left out is discovered."""

    @model_validator(mode="after")
    def _has_one_chief(self) -> Self:
        if self.chief.instances not in (None, 1):
            raise ValueError(
                f"chief.instances is {self.chief.instances}, but there is always one chief. "
                "Set worker.instances for more processes."
            )
        if self.instances("evaluator") > 1:
            raise ValueError(f"evaluator.instances is {self.evaluator.instances}. Give 0 or 1.")
        return self

    def role(self, role: Role) -> RoleSettings:
        return getattr(self, role)

    def instances(self, role: Role) -> int:
        return 1 if role == "chief" else self.role(role).instances or 0

    @property
    def asks_for_gpus(self) -> bool:
        return any(self.role(role).gpus for role in ROLES if self.instances(role))

    def variables(self, role: Role) -> dict[str, str]:
        return self.env | self.role(role).env
