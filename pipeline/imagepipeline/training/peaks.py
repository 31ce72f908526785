"""Brings the workers' peak GPU memory to the chief. There is no barrier, which a lost worker would block."""

from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.launch.supervision import wait_until
from imagepipeline.runtime.memory import PEAK, with_peaks
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json, encode_json, read_json

_PATIENCE_SECONDS = 10


class Peaks:
    def __init__(self, task: LaunchSpec, topology: Topology, devices: Json) -> None:
        self._task, self._name, self._devices = task, topology.name, devices
        self._posted = devices

    def post(self) -> None:
        """Publishes this process's peaks if they have changed."""
        if (now := with_peaks(self._devices)) != self._posted:
            self._task.run.store.replace(self._file(self._name), encode_json(now))
            self._posted = now

    def added_to(self, processes: dict[str, Json], *, workers_trained: bool) -> dict[str, Json]:
        """Brings up to date what the processes said after embedding. One that is silent then has no peak."""
        others = [name for name, each in processes.items() if PEAK in each and name != self._name]
        files = {name: self._file(name) for name in others if workers_trained}
        wait_until(lambda: all(file.exists() for file in files.values()), _PATIENCE_SECONDS)
        later = {
            name: read_json(file) if file.exists() else _without_peak(processes[name])
            for name, file in files.items()
        }
        return processes | later | {self._name: with_peaks(self._devices)}

    def _file(self, process: str) -> Location:
        return self._task.folder / f"peaks/{process}.json"


def _without_peak(devices: Json) -> Json:
    return {key: value for key, value in devices.items() if key != PEAK}
