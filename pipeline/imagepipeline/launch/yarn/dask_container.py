"""What the containers of the preprocessing application run: a Dask scheduler or a Dask worker."""

import asyncio
import importlib
import logging
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Scheduler, Worker

from imagepipeline.launch.yarn.container import import_path
from imagepipeline.launch.yarn.master import EXPLAINED, Master, own_place
from imagepipeline.launch.yarn.relay import Sender
from imagepipeline_data.storage.hdfs_site import Site, find_conf_dir

SCHEDULER_KEY = "scheduler"
_ABANDONED_SECONDS = 120
# Dask starts a web server whether or not it has pages. Without a host it would probe a public address.
_UNSEEN = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "protocol": "tls", "port": 0}


def dask_settings(certificate: Path, key: Path) -> dict[str, Any]:
    """An open scheduler runs anyone's code. The application's certificate is also its own authority."""
    ends = {end: {"cert": str(certificate), "key": str(key)} for end in ("client", "scheduler", "worker")}
    return {
        "distributed.comm.require-encryption": True,
        "distributed.comm.tls.ca-file": str(certificate),
        **{f"distributed.comm.tls.{end}": files for end, files in ends.items()},
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }


async def _schedule(master: Master, host: str) -> None:
    async with Scheduler(host=host, **_UNSEEN) as scheduler:
        master.kv[SCHEDULER_KEY] = scheduler.address.encode()
        wanted = time.monotonic()
        while time.monotonic() - wanted < _ABANDONED_SECONDS:
            await asyncio.sleep(1)
            is_starting = not master.kv.count(prefix="worker:")
            if is_starting or scheduler.client_comms:
                wanted = time.monotonic()
            if not master.get_containers(services=["worker"]):
                master.end("FAILED", "Every worker was lost.")
                return
        master.end("KILLED", "The submitter has gone.")


async def _work(master: Master, index: int, host: str) -> None:
    while (address := master.kv.get(SCHEDULER_KEY)) is None:
        await asyncio.sleep(0.2)
    threads = int(os.environ["SKEIN_RESOURCE_VCORES"])
    async with Worker(address.decode(), host=host, nthreads=threads, memory_limit=0, **_UNSEEN) as worker:
        master.kv[f"worker:{index}/init"] = worker.address.encode()
        await worker.finished()


def _as_peers_reach(host: str) -> str:
    """Dask binds and announces what a name means here, which on Debian is 127.0.1.1 for the host's own.

    Then the address to use is the one that faces the ResourceManager or, on that very host, any other.
    """
    if host == "localhost" or not socket.gethostbyname(host).startswith("127."):
        return host
    addresses = []
    for name, value in Site.read(find_conf_dir()).properties.items():
        if name.startswith(("yarn.resourcemanager.hostname", "yarn.resourcemanager.address")):
            with socket.socket(type=socket.SOCK_DGRAM) as route, suppress(OSError):
                route.connect((value.partition(":")[0], 9))  # This sends nothing.
                addresses.append(route.getsockname()[0])
    for interface in psutil.net_if_addrs().values():
        addresses += [each.address for each in interface if each.family == socket.AF_INET]
    return next((address for address in addresses if not address.startswith("127.")), host)


def main() -> int:
    importlib.import_module("apache_beam")  # If the node cannot, the start-up script's log says why.
    master = Master.from_current()
    service, index, name = own_place()
    host = _as_peers_reach(name)
    os.environ["PYTHONPATH"] = import_path()
    dask.config.set(dask_settings(Path(".skein.crt").absolute(), Path(".skein.pem").absolute()))
    ours = logging.getLogger("imagepipeline_data")
    ours.setLevel(logging.INFO)
    ours.addHandler(logging.StreamHandler(Sender(master, f"{service}-{index}")))
    asyncio.run(_schedule(master, host) if service == "scheduler" else _work(master, index, host))
    return EXPLAINED  # While all is well, neither ends before the application does.


if __name__ == "__main__":
    sys.exit(main())
