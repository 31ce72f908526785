"""The local file system."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from imagepipeline_data.storage.filesystem import Entry, FileSystem


class LocalFileSystem(FileSystem):
    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)  # noqa: PTH116  (pathlib triples the cost of listing a large folder)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        is_folder = stat.S_ISDIR(status.st_mode)
        is_special = not (is_folder or stat.S_ISREG(status.st_mode))
        return Entry(path.rpartition("/")[2], is_folder, status.st_size, status.st_mtime_ns, is_special)

    def entries(self, path: str) -> list[Entry]:
        with suppress(FileNotFoundError), os.scandir(path) as children:
            return [entry for child in children if (entry := self.stat(child.path))]
        return []

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")  # noqa: PTH123

    def create(self, path: str, private: bool) -> BinaryIO:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if private else 0o666
        return open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode))

    def rename_new(self, source: str, target: str) -> bool:
        origin = Path(source)
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        _flush_to_disk(origin)
        try:
            if origin.is_dir():
                origin.rename(target)  # Refuses a target that holds anything, and ours always do.
            else:
                os.link(source, target)  # A rename would overwrite a file.
                origin.unlink()
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                return False
            raise
        return True

    def replace(self, source: str, target: str) -> None:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        _flush_to_disk(Path(source))
        Path(source).replace(target)

    def remove(self, path: str) -> None:
        if Path(path).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            Path(path).unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    """Syncs a file or tree, or a power cut could keep its new name and lose its bytes."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
