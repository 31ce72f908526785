"""Beam's runner under `launcher: yarn`."""

import importlib.util
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import pyarrow.compute as pc

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.yarn.placement import require_shared_store
from imagepipeline_data.beam.runner import Runner
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.location import are_in_reach

log = logging.getLogger(__name__)


@contextmanager
def dask_runner(run: Run) -> Iterator[Runner]:
    require_shared_store(run.job.cluster, run.store)
    require_dask()
    from imagepipeline.launch.yarn.dask_cluster import dask_cluster

    records = run.pictures(["uri", "error"])
    uris = records.filter(records["error"].is_null())["uri"].drop_null()
    uris = pc.replace_substring_regex(uris, "(?s)^archive[^:/]*://(.*?)!/.*", r"\1")  # What is really opened.
    origins = pc.unique(
        pc.struct_field(pc.extract_regex(uris, "^(?P<origin>(?:hdfs|s3)://[^/]*)"), 0)
    ).drop_null()
    local = uris.filter(pc.starts_with(uris, "/"))
    # A mount that the nodes share shows all of a source or none of it, but test sets may lie elsewhere.
    places = [local[at].as_py() for at in (*range(0, len(local), 1 + len(local) // 100), -1) if len(local)]
    sample = list(filter(os.path.exists, places))
    sample += uris.filter(pc.starts_with(uris, "s3://"))[:1].to_pylist()  # The nodes may have no way there.
    with dask_cluster(run, set(origins.to_pylist())) as client:
        if all(client.run(are_in_reach, sample).values()):
            containers = run.job.cluster.preprocess
            options = (f"--dask_client_address={client.scheduler.address}", *run.job.preprocess.options)
            yield Runner("DaskRunner", containers.instances * containers.vcores, options)
            return
    log.warning(
        "The nodes cannot see %s, so this host decodes. Put the source on HDFS to use YARN.", sample[0]
    )
    yield Runner.from_settings(run.job.preprocess)


def require_dask() -> None:
    """The wheel of tf-yarn 0.7.0 holds an empty `distributed/__init__.py`, which replaces Dask's own."""
    package = importlib.util.find_spec("distributed")
    if not (package and importlib.util.find_spec("dask")):
        raise UserError("Beam needs Dask here. Install ImagePipeline with its `beam` extra.")
    if not Path(str(package.origin)).stat().st_size:
        raise UserError(
            "Installing tf-yarn has overwritten a file of Dask's. Restore it with: "
            f"pip install --force-reinstall --no-deps distributed=={metadata.version('distributed')}"
        )
