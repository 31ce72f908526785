"""A driver that shows cards which nothing can use."""

import os


def stand_in_driver(folder, cards):
    """Writes an `nvidia-smi` that lists so many cards, and returns a PATH that starts with it."""
    lines = "".join(
        f"GPU {at}: NVIDIA A100-SXM4-40GB (UUID: GPU-{folder.name}-{at})\n" for at in range(cards)
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\ncat <<END\n{lines}END\n")
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"
