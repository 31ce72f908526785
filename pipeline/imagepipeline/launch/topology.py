"""Who a process is among the processes of a task, whichever launcher started them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from imagepipeline.spec.cluster import Role


@dataclass(frozen=True)
class Topology:
    role: Role = "chief"
    index: int = 0
    addresses: Mapping[Role, Sequence[str]] = field(default_factory=dict)
    """`host:port` of every process, by role. Empty for a process that works alone."""
    shares_gpus: bool = False
    """Whether any two of the chief and the workers have a card in common."""

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def is_chief(self) -> bool:
        return self.role == "chief"

    @property
    def size(self) -> int:
        """How many processes divide the pictures: the chief and the workers."""
        return 1 + len(self.addresses.get("worker", ()))

    @property
    def rank(self) -> int | None:
        """The place among those, with the chief at 0. None for other roles."""
        return {"chief": 0, "worker": 1 + self.index}.get(self.role)

    @classmethod
    def of_all(cls, members: Sequence["Topology"], addresses: Sequence[str]) -> list["Topology"]:
        """The members, each knowing everybody's address. `addresses` is in the members' order."""
        by_role: dict[Role, list[str]] = {}
        for member, address in zip(members, addresses, strict=True):
            by_role.setdefault(member.role, []).append(address)
        return [cls(member.role, member.index, by_role) for member in members]

    def tf_config(self) -> dict[str, Any]:
        cluster = {role: list(addresses) for role, addresses in self.addresses.items() if addresses}
        return {"cluster": cluster, "task": {"type": self.role, "index": self.index}}

    @classmethod
    def from_tf_config(cls, config: Mapping[str, Any]) -> "Topology":
        return cls(config["task"]["type"], int(config["task"]["index"]), config["cluster"])
