"""One storage layer for local disks, HDFS and S3."""

from imagepipeline_data.storage.filesystem import Entry
from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.store import Store

__all__ = ["Entry", "Location", "Store"]
