"""Hands particular GPUs to a process."""

import os
from collections.abc import Iterable

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def visible_devices(positions: Iterable[int]) -> dict[str, str]:
    """The variables that show a process only these of the GPUs that this one may use."""
    wanted, variables = list(positions), {}
    for variable in _VARIABLES:
        if (allowed := os.environ.get(variable)) is None:
            variables[variable] = ",".join(map(str, wanted))
        else:
            variables[variable] = ",".join(
                device for at, device in enumerate(allowed.split(",")) if at in wanted
            )
    return variables
