"""A dataset's key. `imagepipeline_data.dataset` has its files, since Beam's workers write them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from imagepipeline.spec import Job
from imagepipeline_data.dataset import MANIFEST_SCHEMA, DatasetSummary
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.sources.labelling import labelling_of

DATASET_VERSION = 1
"""Raise this when the same pictures would give other shards or another manifest."""


def dataset_key(job: Job, pictures: pa.Table, rejected: pa.Table, summary: DatasetSummary) -> str:
    """Covers all that the dataset says about each picture. Its fingerprint follows from its `sha1`."""
    told = [name for name in MANIFEST_SCHEMA.names if name in pictures.column_names]
    tables = pictures.select(told).drop_columns(["fingerprint", "offset", "length"]), rejected
    contents = key_of_rows(block for table in tables for block in in_blocks(table.sort_by("key")))
    rest = *([summary.corrected] if summary.corrected else []), *labelling_of(job.task).key
    return key_of(contents, summary.classes, job.image.key, job.preprocess.shard_size, DATASET_VERSION, *rest)


def in_blocks(table: pa.Table) -> Iterator[dict[str, list[Any]]]:
    return (table.slice(start, 4096).to_pydict() for start in range(0, len(table), 4096))
