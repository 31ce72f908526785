"""What a process computes on. TensorFlow takes seconds to import, so it is asked only if it may have work."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec

from imagepipeline.launch import Topology
from imagepipeline.launch.devices import offered_cards
from imagepipeline.runtime.libraries import tensorflow_has_started
from imagepipeline.spec import Job
from imagepipeline_data.storage.documents import Json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    has_gpu: bool = False
    threads: int | None = None

    @classmethod
    def of(cls, job: Job, devices: Json) -> "Hardware":
        return cls(bool(devices["gpus"]), job.train.threads.intra_op)

    @property
    def suits_openvino(self) -> bool:
        return not self.has_gpu and has_openvino()


def has_openvino() -> bool:
    return find_spec("openvino") is not None


def needs_own_process(job: Job) -> bool:
    """TensorFlow takes its devices and threads only as it starts, which it may have done without the GPUs."""
    if job.train.configures_tensorflow or not tensorflow_has_started():
        return job.train.configures_tensorflow
    from imagepipeline.runtime.devices import started_with_other_gpus

    return started_with_other_gpus()


def devices_for(job: Job, topology: Topology, *, is_converted: bool) -> Json:
    """Returns what `claim_devices` does. `is_converted` says that the work on a CPU is all OpenVINO's."""
    train = job.train
    asks_for_gpu = train.device == "gpu" or job.cluster.role(topology.role).gpus
    may_use_gpu = asks_for_gpu or (train.device == "auto" and offered_cards(is_asked_for=False))
    if is_converted and has_openvino() and not may_use_gpu:
        log.info("%s works on the CPU", topology.name)
        return {"device": "cpu", "gpus": [], "threads": train.threads.model_dump()}
    from imagepipeline.runtime.devices import claim_devices

    return claim_devices(job, topology)
