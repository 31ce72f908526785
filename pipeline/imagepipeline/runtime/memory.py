"""How much of its cards' memory a process has used, and whether an error means that there was too little."""

import logging
import re

from imagepipeline_data.storage.documents import Json

PEAK = "peak_mib"
"""Beside `gpus` in a process's devices: the most that TensorFlow has had allocated on each."""
_NO_MEMORY = re.compile(
    "OOM when allocating|failed to allocate memory|out.of.memory|ALLOC_FAILED"
    "|Dst tensor is not initialized"  # A copy to the card found no room.
    "|No algorithm worked",  # cuDNN had no room to tune a convolution.
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


def lack_of_memory(error: Exception) -> str | None:
    """Returns the line of a TensorFlow error that tells of a lack of memory, if there is one.

    The error's class does not tell: this comes under several, and ResourceExhaustedError is a full disk too.
    """
    return next((line.strip()[:300] for line in str(error).splitlines() if _NO_MEMORY.search(line)), None)


def with_peaks(devices: Json) -> Json:
    """Adds each card's peak to what `claim_devices` returned, unless the allocator keeps no count."""
    if not devices["gpus"]:
        return devices
    import tensorflow as tf

    try:
        counts = [tf.config.experimental.get_memory_info(f"GPU:{at}") for at in range(len(devices["gpus"]))]
    except ValueError:
        return devices
    return devices | {PEAK: [each["peak"] >> 20 for each in counts]}


def log_peaks(process: str, devices: Json) -> None:
    if PEAK in devices:
        peaks = (f"{peak:,} MiB on {name}" for name, peak in zip(devices["gpus"], devices[PEAK], strict=True))
        log.info("%s used at most %s", process, ", ".join(peaks))
