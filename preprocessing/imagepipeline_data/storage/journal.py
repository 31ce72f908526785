"""An append-only sequence of files, which any number of writers may race to extend."""

from dataclasses import dataclass

from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.store import Store


@dataclass(frozen=True)
class Journal:
    store: Store
    folder: Location
    suffix: str = ".json"

    def numbers(self) -> list[int]:
        """The entries so far, oldest first. They count from 1."""
        names = (entry.name.removesuffix(self.suffix) for entry in self.folder.entries())
        return sorted(int(name) for name in names if name.isdecimal())

    def entry(self, number: int) -> Location:
        return self.folder / f"{number:08d}{self.suffix}"

    def append(self, data: bytes, *, after: int) -> bool:
        """Adds the entry that follows number `after`. On False, read again and decide again."""
        return self.store.write_once(self.entry(after + 1), data)
