"""Beam's runner under `launcher: yarn`."""

import importlib.util
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import pyarrow.compute as pc

from imagepipeline.launch.yarn.placement import require_hdfs
from imagepipeline.runs import Run
from imagepipeline_data.beam.runner import Runner
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location

log = logging.getLogger(__name__)


@contextmanager
def dask_runner(run: Run) -> Iterator[Runner]:
    require_hdfs(run.store)
    require_dask()
    from imagepipeline.launch.yarn.dask_cluster import dask_cluster

    files = [Location.parse(uri) for uri in pc.unique(run.pictures(["uri"])["uri"].drop_null()).to_pylist()]
    local = [file.path for file in files if file.is_local]
    with dask_cluster(run, {file.origin for file in files} - {""}) as client:
        # A mount that the nodes share shows all of a source or none of it, but test sets may lie elsewhere.
        sample = local[:: 1 + len(local) // 100] + local[-1:]
        if all(client.run(lambda: all(map(os.path.exists, sample))).values()):
            containers = run.job.cluster.preprocess
            options = (f"--dask_client_address={client.scheduler.address}", *run.job.preprocess.options)
            yield Runner("DaskRunner", containers.instances * containers.vcores, options)
            return
    log.warning(
        "The nodes cannot see %s, so this host decodes. Put the source on HDFS to use YARN.", local[0]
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
