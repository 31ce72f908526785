"""Tells which pictures of a folder some other file speaks of."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

from imagepipeline_data.sources.layouts.tree import Tree
from imagepipeline_data.sources.words import PICTURE_SUFFIX, split_of_path, stem_of

_TAIL_FOLDERS = 4
_LOOKED_FOR = 200
_TELLING_STEM = 6  # A shorter one, such as `12`, is in any file of numbers.


class PictureIndex:
    """A picture's place is its row in the listing. Those that the listing leaves out come after."""

    def __init__(self, tree: Tree, records: pa.Table) -> None:
        self.listed = len(records)
        files: dict[str, str] = {}
        for prefix, contents in tree.walk():
            uri = tree.location_of(prefix[:-1]).uri.rstrip("/")
            files |= {f"{uri}/{name}": prefix + name for name in contents.pictures}
        uris = records["uri"].to_pylist()
        self.uris = {*uris}
        self.paths = [files.get(uri, key) for uri, key in zip(uris, records["key"].to_pylist(), strict=True)]
        self.paths += (path for uri, path in files.items() if uri not in self.uris)

    @functools.cached_property
    def stems(self) -> set[str]:
        return {*map(stem_of, self.paths)}

    @functools.cached_property
    def _by_tail(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for at, path in enumerate(self.paths):
            parts = _plain(path).split("/")
            for count in range(1, min(len(parts), _TAIL_FOLDERS + 1) + 1):
                places["/".join(parts[-count:])].append(at)
        return places

    def near(self, file: str) -> list[str]:
        """Returns the pictures below a file's folder, or all of them if that has none."""
        prefix = file[: file.rfind("/") + 1]
        return (prefix and [path for path in self.paths if path.startswith(prefix)]) or self.paths

    def find(self, written: str, file: str, cells: Collection[str | None] = ()) -> int | None:
        """Returns the place of the picture whose path ends as `written` does.

        Of several, it is the one beside `file`, or in a folder that a cell of its row names, or in its split.
        """
        parts, folder = _plain(written).split("/"), file.rpartition("/")[0].split("/")
        for count in range(min(len(parts), _TAIL_FOLDERS + 1), 0, -1):
            if found := self._by_tail.get(tail := "/".join(parts[-count:])):
                break
        else:
            return None
        for name in (folder[-1], *cells) if len(found) > 1 else ():
            found = self._by_tail.get(f"{name}/{tail}", found) if len(found) > 1 else found
        if 1 < len(found) <= 8:
            suffix = written[written.rfind(".") :].lower()
            for fits in (
                lambda path: split_of_path(path) == split_of_path(file),
                lambda path: path.lower().endswith(suffix),
            ):
                found = [at for at in found if fits(self.paths[at])] or found
        return found[0] if len({self.paths[at] for at in found[:9]}) == 1 else None

    def named_in(self, data: bytes, file: str) -> tuple[list[bytes], int]:
        """Looks for some of the pictures' names in any bytes. Returns those found, and how many it tried."""
        paths = self.near(file)
        some = paths[:: -(-len(paths) // _LOOKED_FOR)] if paths else []
        names = (
            stem if len(stem := stem_of(path)) >= _TELLING_STEM else path.rpartition("/")[2] for path in some
        )
        return [name for each in names if (name := each.encode(errors="replace")) in data], len(some)


def _plain(path: str) -> str:
    return re.sub(rf"(?i){PICTURE_SUFFIX}$", "", unicodedata.normalize("NFC", path).replace("\\", "/"))
