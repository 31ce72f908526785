"""A task: one function that several processes run together, until its output is published."""

from __future__ import annotations

import json
import pkgutil
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from imagepipeline.launch.topology import Topology
from imagepipeline.runs import Run
from imagepipeline.spec.cluster import ROLES, Role
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document, encode_json, read_json

ENVIRONMENT_VARIABLE = "IMAGEPIPELINE_TASK"


@dataclass(frozen=True)
class Task:
    name: str
    """`train`, `evaluate` or `score`."""
    function: str
    """Ours, as `module:function`. Every process calls it with the task and its topology."""
    run: Run
    output: Location
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Small JSON values: a task travels in an environment variable."""
    roles: tuple[Role, ...] = ("chief", "worker")
    """The roles that have a part in it. The job says how many processes each gets."""
    own_process: bool = False
    """Whether it must start TensorFlow itself, as it must to choose threads or devices."""

    @property
    def key(self) -> str:
        """The same for every launch towards this output, from whichever run or host."""
        return key_of(self.output.uri)

    @property
    def lease(self) -> str:
        """Held by whoever is launching the task."""
        return f"tasks/{self.key}"

    @property
    def folder(self) -> Location:
        """Where the processes of one launch leave word for each other and for the launcher."""
        return self.run.store / f"tasks/{self.key}"

    @property
    def expendable_marker(self) -> Location:
        """The chief writes this once nothing waits for a particular worker, as under parameter servers."""
        return self.folder / "workers-expendable.json"

    @property
    def instances(self) -> dict[Role, int]:
        counts = {role: self.run.job.cluster.instances(role) for role in self.roles}
        return {role: count for role, count in counts.items() if count}

    @property
    def members(self) -> list[Topology]:
        """Every process, without addresses, in the order in which launchers number them."""
        return [Topology(role, index) for role in ROLES for index in range(self.instances.get(role, 0))]

    def survives(self, lost: Collection[str]) -> bool:
        """Whether the rest can go on without these processes."""
        workers = {member.name for member in self.members if member.role == "worker"}
        return set(lost) < workers and self.expendable_marker.exists()

    def to_json(self) -> str:
        places = {"run": self.run.folder.uri, "output": self.output.uri}
        return json.dumps({**vars(self), **places, "arguments": dict(self.arguments)})

    @classmethod
    def from_json(cls, text: str) -> Task:
        fields = json.loads(text)
        places = {"run": Run.open(fields["run"]), "output": Location.parse(fields["output"])}
        return cls(**{**fields, **places, "roles": tuple(fields["roles"])})

    def perform(self, topology: Topology) -> None:
        pkgutil.resolve_name(self.function)(self, topology)

    def gather(self, topology: Topology, occasion: str, word: Document) -> list[Document]:
        """Waits until the chief and all workers have come this far, and returns each one's word by rank.

        There is no deadline: when a process dies, the launcher stops the others.
        """
        if topology.size == 1:
            return [word]
        files = [self.folder / f"{occasion}/{rank}-of-{topology.size}.json" for rank in range(topology.size)]
        if topology.rank is not None:
            self.run.store.write_once(files[topology.rank], encode_json(word))
        for file in files:
            while not file.exists():
                time.sleep(0.2)
        return [read_json(file) for file in files]
