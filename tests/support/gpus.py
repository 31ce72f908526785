"""Stand-ins for GPUs: a driver that lists cards, and a TensorFlow that lists them and computes on the CPU."""

import json
import os
import sys

PROBE = """
import json, os, sys
cards, _, *positions = json.loads(sys.argv[1]), *sys.argv[2:]
print(json.dumps(cards), flush=True)
for card in [cards[int(at)] for at in positions] or cards:
    if card["fault"] == "crash":
        os.abort()
    if card["fault"]:
        print(card["fault"])
        sys.exit(1)
"""


def stand_in_driver(folder, cards):
    """Writes an `nvidia-smi` that lists so many cards, or this text. Returns a PATH that starts with it."""
    if isinstance(cards, int):
        cards = "".join(
            f"GPU {at}: NVIDIA A100-SXM4-40GB (UUID: GPU-{os.getpid()}-{at})\n" for at in range(cards)
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nvidia-smi").write_text(
        f'#!/bin/sh\n[ "$1" = -L ] || exec echo 570.86\ncat <<END\n{cards}END\n'
    )
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def card(name, capability=(8, 0), fault=None):
    """`fault` is what TensorFlow says of a convolution on it, or "crash"."""
    return {"device_name": name, "compute_capability": capability, "fault": fault}


def stand_in_tensorflow(patch, *cards):
    """Has this process's TensorFlow and the probe's list these cards. Card N peaks at N + 1 GiB."""
    import tensorflow as tf

    from imagepipeline.runtime import gpu_probe

    listed = [tf.config.PhysicalDevice(f"/physical_device:GPU:{at}", "GPU") for at in range(len(cards))]
    visible = list(listed)
    patch.setattr(tf.config, "list_physical_devices", lambda kind=None: listed if kind == "GPU" else [])
    patch.setattr(tf.config, "get_visible_devices", lambda kind=None: list(visible))
    patch.setattr(tf.config, "set_visible_devices", lambda gpus, _: visible.__setitem__(slice(None), gpus))
    patch.setattr(tf.config.experimental, "get_device_details", lambda gpu: cards[listed.index(gpu)])
    patch.setattr(tf.config.experimental, "get_memory_info", lambda name: {"peak": int(name[-1]) + 1 << 30})
    patch.setattr(gpu_probe, "_COMMAND", (sys.executable, "-c", PROBE, json.dumps(cards)))
    gpu_probe.probe.cache_clear()
