"""What a run has read or written of a store's objects, so that it need not ask again."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

BLOCK_BYTES = 256 << 10
_MOST_BYTES = 32 << 20


@dataclass
class Known:
    """One version of an object."""

    size: int
    tag: str
    blocks: dict[int, bytes] = field(default_factory=dict)
    """By their number. Only some may be here."""

    def add(self, first: int, data: bytes) -> None:
        for at in range(0, len(data), BLOCK_BYTES):
            self.blocks[first + at // BLOCK_BYTES] = data[at : at + BLOCK_BYTES]


class Memory:
    """It holds only objects below the roots that are being remembered, and never that one is absent."""

    def __init__(self) -> None:
        self._roots: list[str] = []
        self._objects: dict[str, Known] = {}
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._tails: dict[str, dict[tuple[str, str], bytes]] = {}
        self._lock = threading.RLock()

    @contextmanager
    def remembering(self, root: str) -> Iterator[None]:
        self._roots.append(prefix := root.rstrip("/") + "/")
        try:
            yield
        finally:
            self._roots.remove(prefix)
            if prefix not in self._roots:
                self.forget_below(root)

    def get(self, path: str) -> Known | None:
        return self._objects.get(path)

    def note(self, path: str, known: Known) -> None:
        """Keeps this version, or the blocks of it that are here already. The oldest blocks make room."""
        if not path.startswith(tuple(self._roots)) or len(known.blocks) * BLOCK_BYTES > _MOST_BYTES // 2:
            return
        with self._lock:
            if (old := self._objects.get(path)) and old.tag == known.tag:
                known.blocks = old.blocks | known.blocks
            self._objects[path] = known
            self._sizes.pop(path, None)
            if known.blocks:
                self._sizes[path] = sum(map(len, list(known.blocks.values())))
                while sum(self._sizes.values()) > _MOST_BYTES:
                    self._objects[self._sizes.popitem(last=False)[0]].blocks = {}

    def tails(self, folder: str) -> dict[tuple[str, str], bytes]:
        """Returns the last bytes of this folder's files by name and tag, for `bundles` to fill in."""
        return self._tails.setdefault(folder, {})

    def tail(self, path: str, tag: str) -> bytes:
        folder, _, name = path.rpartition("/")
        return self._tails.get(folder, {}).get((name, tag), b"")

    def forget(self, path: str) -> None:
        with self._lock:
            self._objects.pop(path, None)
            self._sizes.pop(path, None)

    def forget_below(self, folder: str) -> None:
        prefix = folder.rstrip("/") + "/"
        with self._lock:
            for path in [path for path in self._objects if path.startswith(prefix)]:
                self.forget(path)
            self._tails = {
                each: tails for each, tails in self._tails.items() if not f"{each}/".startswith(prefix)
            }
