"""Datasets as their readers see them."""

import io

import pyarrow.parquet as pq

import imagepipeline
from imagepipeline.artifacts.runs import Run


def dataset_of(run):
    """What a reader of the dataset sees: the manifest's rows and each shard's bytes."""
    folder = run.output("preprocess")
    rows = pq.read_table(io.BytesIO((folder / "manifest.parquet").read_bytes())).to_pylist()
    shards = {name: (folder / name).read_bytes() for name, _ in folder.walk() if name.endswith(".tfrecord")}
    return [(row["key"], row["label"], row["split"]) for row in rows], shards


def local_dataset(job, folder):
    result = imagepipeline.run(job, ["cluster.launcher=local"], store=folder / "local", until="preprocess")
    return dataset_of(Run.open(result["run"]))
