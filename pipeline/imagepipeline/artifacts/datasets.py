"""A dataset's key. `imagepipeline_data.dataset` has its files, since Beam's workers write them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.dataset import MANIFEST_SCHEMA, DatasetSummary
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location

DATASET_VERSION = 2
"""Raise this when the same pictures would give other shards or another manifest."""


def dataset_folder(
    run: Run, pictures: pa.Table, left_out: Sequence[pa.Table], summary: DatasetSummary
) -> Location:
    """Its key covers all that the dataset says about each picture. A fingerprint follows from the `sha1`.

    Version 1 differs only in ordering the pictures by name. One that exists is kept, and with it its
    trainings, since an upgrade alone must not retrain a model.
    """
    job = run.job
    told = [name for name in MANIFEST_SCHEMA.names if name in pictures.column_names]
    tables = pictures.select(told).drop_columns(["offset", "length"]), *left_out
    contents = key_of_rows(block for table in tables for block in in_blocks(table, by=["key"]))
    rest = *([summary.corrected] if summary.corrected else []), *labelling_of(job.task).key
    old, new = (
        layout.DATASETS.at(
            run.store,
            key_of(contents, summary.classes, job.image.key, job.preprocess.shard_size, version, *rest),
        )
        for version in (1, DATASET_VERSION)
    )
    return old if run.store.has(old) and run.pin(old).exists() else run.pin(new)


def in_blocks(table: pa.Table, by: Sequence[str] = ()) -> Iterator[dict[str, list[Any]]]:
    """Yields the rows as plain values, sorted `by` these columns. It makes no sorted copy of them all."""
    table = table.combine_chunks()
    order = pc.sort_indices(table, [(name, "ascending") for name in by]) if by else np.arange(len(table))
    return (table.take(order[start : start + 4096]).to_pydict() for start in range(0, len(table), 4096))
