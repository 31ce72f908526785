"""Finds out whether this host is ready for a job, without starting any of its work."""

import importlib.util
import shutil
import socket
import urllib.request
from collections.abc import Iterator
from importlib import metadata
from urllib.parse import urlsplit

from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.artifacts.jobs import require_safe_secrets
from imagepipeline.artifacts.registry import Registry
from imagepipeline.doctor.findings import Finding, attempt, warning
from imagepipeline.extras import EXTRAS
from imagepipeline.hooks import code_files
from imagepipeline.launch.devices import Card, driver_cards, offered_cards
from imagepipeline.launch.hostmap import with_host_map
from imagepipeline.model.resolve import resolve_model
from imagepipeline.runtime.gpu_probe import Probe, probe, why_not_usable
from imagepipeline.spec import Job
from imagepipeline.spec.cluster import ROLES
from imagepipeline_data.errors import UserError
from imagepipeline_data.proxies import check_proxy_variables
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged

_LAUNCH_COMMANDS = {"mpi": "mpirun", "slurm": "srun"}
_LAUNCH_MODULES = {"yarn": ["tf_yarn"], "ray": ["ray"]}


def examine(job: Job, store: Store) -> Iterator[Finding]:
    yield attempt("packages", lambda: _packages(job))
    yield (writable := attempt("store", lambda: _store(job, store)))
    if writable.ok or store.root.is_local:  # Or each would wait for the same silent server.
        yield attempt("source", lambda: _sources(job))
        yield attempt("model", lambda: _model(job, store))
        yield attempt("registry", lambda: _registry(job, store))
    yield attempt("proxy", _proxy)
    try:
        check_proxy_variables()
    except UserError as error:
        yield warning("proxy", f"{error} Until then, pictures cannot be downloaded.")
    if job.cluster.launcher == "yarn":
        from imagepipeline.doctor.yarn import examine_yarn

        yield from examine_yarn(job, store)
    else:
        yield attempt("launcher", lambda: _launcher(job))
        if job.cluster.launcher == "local":
            yield _gpus(job)


def examine_gpus() -> Iterator[Finding]:
    if not (probed := probe()).usable:
        yield Finding("gpu", False, f"TensorFlow has no GPU here. {why_not_usable(probed)}")
        return
    from imagepipeline.doctor.self_test import examine_devices
    from imagepipeline.runtime.devices import show_only_usable
    from imagepipeline.runtime.forward import own_devices

    show_only_usable(probed)
    yield _working_cards(probed, driver_cards())
    yield from examine_devices(own_devices())


def _gpus(job: Job) -> Finding:
    cluster = job.cluster
    asked = sum(cluster.instances(role) * cluster.role(role).gpus for role in ROLES)
    asked = max(asked, int(job.train.device == "gpu"))
    cards = offered_cards(bool(asked))
    if not asked and (job.train.device == "cpu" or not cards):
        return Finding("gpu", True, "none, so the CPU does the work")
    if (usable := len((probed := probe()).usable)) < asked:
        why = why_not_usable(probed)
        return Finding("gpu", False, f"The job asks for {asked}, and TensorFlow has {usable}. {why}")
    return _working_cards(probed, cards)


def _working_cards(probed: Probe, cards: list[Card]) -> Finding:
    if probed.failures or len(probed.usable) < len(cards):
        return warning("gpu", why_not_usable(probed))
    names = ", ".join(card.name for card in cards) or f"{len(probed.usable)} of TensorFlow's GPUs"
    return Finding("gpu", True, f"a convolution ran on {names}")


def _packages(job: Job) -> str:
    modules = ["apache_beam", "tensorflow", *_LAUNCH_MODULES.get(job.cluster.launcher, ())]
    if missing := [EXTRAS[module] for module in modules if not importlib.util.find_spec(module)]:
        raise UserError(f"Some are missing. Install ImagePipeline with the extras [{','.join(missing)}].")
    return ", ".join(modules) + f", with ImagePipeline {metadata.version('imagepipeline')}"


def _store(job: Job, store: Store) -> str:
    require_safe_secrets(job, store)
    with store.attempt() as scratch:
        try:
            store.write_once(scratch / "probe", b"probe")
        except OSError as error:
            raise UserError(f"{store.root} cannot be written to: {error}. Give another --store.") from None
        (scratch / "probe").read_bytes()
    room = f", with {shutil.disk_usage(store.root.path).free >> 30} GiB free" if store.root.is_local else ""
    return f"{store.root} takes files{room}"


def _sources(job: Job) -> str:
    sources = {"source": job.source} | {f"test_sets.{name}": each for name, each in job.test_sets.items()}
    for key, source in sources.items():
        if path := source.first_path:
            place = Location.parse(path)
            while not place.exists() and set("*?[") & set(place.path):  # Ingest expands a pattern.
                place = place.parent
            if not place.exists():
                raise UserError(f"{key}: {place} does not exist. Relative paths start at the job file.")
    return ", ".join(source.first_path or source.kind for source in sources.values())


def _model(job: Job, store: Store) -> str:
    code_files(job)
    resolved = resolve_model(job, store)
    name = resolved.model.backbone_name or resolved.model.json_file or resolved.model.factory
    return f"{name}, at {' x '.join(map(str, resolved.image.shape))}"


def _registry(job: Job, store: Store) -> str:
    """What a run cannot make again. The caches are for `verify`, which takes as long as reading them."""
    try:
        Ledger.read(store, job.name)
        if not (current := Registry(store, job.name).current()):
            return f"{job.name} has no version yet"
        current.check()
    except Damaged as damage:
        raise with_way_out(damage) from None
    return f"version {current.number} of {job.name}, its history and its ledger are whole"


def _proxy() -> str:
    proxies = urllib.request.getproxies_environment()
    if not (url := proxies.get("https") or proxies.get("http")):
        return "none is set"
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        raise UserError("https_proxy or http_proxy is not a URL. Write it as http://HOST:PORT.") from None
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise UserError(
            f"{host}:{port} takes no connection ({error}). Correct https_proxy, or unset it."
        ) from None
    if not all(urllib.request.proxy_bypass(name) for name in ("localhost", "127.0.0.1")):
        raise UserError(
            f"{host}:{port} would get this host's own traffic too. Add localhost,127.0.0.1 to no_proxy."
        )
    return f"{host}:{port}, except for this host"


def _launcher(job: Job) -> str:
    launcher = with_host_map(job).cluster.launcher
    if (command := _LAUNCH_COMMANDS.get(launcher)) and not shutil.which(command):
        raise UserError(f"cluster.launcher is {launcher}, and {command} is not on PATH. Install or load it.")
    return launcher
