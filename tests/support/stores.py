"""What tests do to a store behind the product's back, on a disk or in a bucket."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from imagepipeline_data.storage import Location
from tests.support import s3


def glob(root, pattern):
    """Returns the files and folders that match, as Locations. `**/` stands for any folders."""
    wanted = re.escape(pattern).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
    files = [Path(path) for path, _ in root.walk()]
    paths = {str(each) for file in files for each in (file, *file.parents[:-1])}
    return [root / path for path in sorted(paths) if re.fullmatch(wanted, path)]


def copy(source, target):
    """Copies a folder as a user would, and returns the target as a Location."""
    source, target = Location.parse(str(source)), Location.parse(str(target))
    if source.is_local and target.is_local:
        shutil.copytree(source.path, target.path, dirs_exist_ok=True)
    else:
        s3.sync(source, target)
    return target


def let_days_pass(root, days, monkeypatch):
    """Ages every file. An object's time cannot be set, so there the client is told another."""
    if root.is_local:
        for path in Path(root.path).rglob("*"):
            moment = path.stat().st_mtime - days * 86400
            os.utime(path, (moment, moment))
        return
    from imagepipeline_data.storage.s3.bucket import Bucket

    aged, entry_of = {((root / path).path, entry.tag) for path, entry in root.walk()}, Bucket._entry

    def older(bucket, path, *facts):
        entry = entry_of(bucket, path, *facts)
        return replace(
            entry, modified_ns=entry.modified_ns - ((path, entry.tag) in aged) * days * 86400 * 10**9
        )

    monkeypatch.setattr(Bucket, "_entry", older)
