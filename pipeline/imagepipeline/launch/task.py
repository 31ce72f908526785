"""A task is one function that several processes run together, until its output is published."""

from __future__ import annotations

import json
import pkgutil
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.topology import Topology
from imagepipeline.spec.cluster import ROLES, Role
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, encode_json, read_json

ENVIRONMENT_VARIABLE = "IMAGEPIPELINE_TASK"


@dataclass(frozen=True)
class LaunchSpec:
    name: str
    """The name is `train`, `evaluate` or `score`."""
    function: str
    """Every process calls this `module:function` with the task and its own topology."""
    run: Run
    output: Location
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """These must be small JSON values, since a task travels in an environment variable."""
    roles: tuple[Role, ...] = ("chief", "worker")
    """Only these roles take part. The job says how many processes each gets."""
    own_process: bool = False
    """Says whether the task needs a new process, as it does to choose TensorFlow's threads or devices."""

    @property
    def key(self) -> str:
        """Returns a key that is the same for every launch of this output, from whichever run or host."""
        return key_of(self.output.uri)

    @property
    def lease(self) -> str:
        """Returns the name of the lease that the launcher holds."""
        return f"tasks/{self.key}"

    @property
    def folder(self) -> Location:
        """Returns the folder in which the processes of a launch write to each other and to the launcher."""
        return layout.TASKS.at(self.run.store, self.key)

    @property
    def expendable_marker(self) -> Location:
        """The chief writes this file once training can survive a lost worker, as under parameter servers."""
        return self.folder / "workers-expendable.json"

    @property
    def instances(self) -> dict[Role, int]:
        counts = {role: self.run.job.cluster.instances(role) for role in self.roles}
        return {role: count for role, count in counts.items() if count}

    @property
    def members(self) -> list[Topology]:
        """Returns every process, without addresses, in the order in which launchers number them."""
        return [Topology(role, index) for role in ROLES for index in range(self.instances.get(role, 0))]

    def survives(self, lost: Collection[str]) -> bool:
        """Returns whether the task can go on without the processes named in `lost`."""
        workers = {member.name for member in self.members if member.role == "worker"}
        return set(lost) < workers and self.expendable_marker.exists()

    def to_json(self) -> str:
        places = {"run": self.run.folder.uri, "output": self.output.uri}
        return json.dumps({**vars(self), **places, "arguments": dict(self.arguments)})

    @classmethod
    def from_json(cls, text: str) -> LaunchSpec:
        fields = json.loads(text)
        places = {"run": Run.open(fields["run"]), "output": Location.parse(fields["output"])}
        return cls(**{**fields, **places, "roles": tuple(fields["roles"])})

    def perform(self, topology: Topology) -> None:
        pkgutil.resolve_name(self.function)(self, topology)

    def gather(self, topology: Topology, barrier: str, payload: Json) -> list[Json]:
        """Waits until the chief and all workers have reached `barrier`, and returns their payloads by rank.

        There is no deadline: when a process dies, the launcher stops the others.
        """
        if topology.size == 1:
            return [payload]
        self.post(topology, barrier, payload)
        files = [self._file(topology, barrier, rank) for rank in range(topology.size)]
        for file in files:
            while not file.exists():
                time.sleep(0.2)
        return [read_json(file) for file in files]

    def post(self, topology: Topology, barrier: str, payload: Json) -> None:
        """Gives those that gather at `barrier` this process's payload, and waits for nobody."""
        if topology.rank is not None:
            self.run.store.write_once(self._file(topology, barrier, topology.rank), encode_json(payload))

    def _file(self, topology: Topology, barrier: str, rank: int) -> Location:
        return self.folder / f"{barrier}/{rank}-of-{topology.size}.json"
