"""The `cluster` section of a job: where the work runs, and in how many processes."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from imagepipeline_data.settings import Settings

Role = Literal["chief", "worker", "ps", "evaluator"]
ROLES: tuple[Role, ...] = ("chief", "worker", "ps", "evaluator")


class RoleSettings(Settings):
    instances: NonNegativeInt | None = None
    """The default is one chief and nothing else."""
    vcores: PositiveInt = 1
    gpus: NonNegativeInt = 0
    env: dict[str, str] = Field(default_factory=dict)


class ClusterSettings(Settings):
    launcher: Literal["local", "yarn"] = "local"
    strategy: Literal["all_reduce", "parameter_server", "sync_parameter_server"] = "all_reduce"
    spares: NonNegativeInt = 0
    """Under `sync_parameter_server`, how many of the slowest workers a step does not wait for."""
    chief: RoleSettings = Field(default_factory=RoleSettings)
    worker: RoleSettings = Field(default_factory=RoleSettings)
    """Processes that work beside the chief."""
    ps: RoleSettings = Field(default_factory=RoleSettings)
    evaluator: RoleSettings = Field(default_factory=RoleSettings)
    staging_mb: PositiveInt = 2048
    """The local disk that a process may fill with shards from a remote store."""

    def role(self, role: Role) -> RoleSettings:
        return getattr(self, role)

    def instances(self, role: Role) -> int:
        return 1 if role == "chief" else self.role(role).instances or 0
