"""Keeps a walk through a user's folders finite, however deep they go and wherever their links lead."""

import functools
import itertools
import os
from collections import defaultdict

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.filesystem import MAX_DEPTH, too_deep

MAX_PATHS_TO_A_LINK = 100
"""Folders that each link twice to the next double the paths at every level."""


class Descent:
    def __init__(self, root: Location, setting: str) -> None:
        self._root, self._setting = root, setting
        self._paths_to: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._real = functools.lru_cache(maxsize=1024)(_real_folder)

    def may_enter(self, path: str) -> bool:
        """Takes a folder's path below the root. Returns False for a link to a folder that holds it."""
        parts = path.split("/")
        if len(parts) > MAX_DEPTH:
            raise UserError(f"{self._setting}: {too_deep(self._root, path)}")
        if not (self._root.is_local and os.path.islink((self._root / path).path)):  # noqa: PTH114
            return True
        *above, here = itertools.accumulate(parts, self._real, initial=self._real(self._root.path, ""))
        if any(folder.startswith(here) for folder in above):
            return False
        (paths := self._paths_to[above[-1], parts[-1]]).add(path)
        if len(paths) > MAX_PATHS_TO_A_LINK:
            raise UserError(
                f"{self._setting}: links give more paths to {above[-1]}{parts[-1]} than the limit of "
                f"{MAX_PATHS_TO_A_LINK}, and each would list its files again. Remove the links that repeat."
            )
        return True


def _real_folder(parent: str, name: str) -> str:
    return os.path.realpath(f"{parent}/{name}").rstrip("/") + "/"
