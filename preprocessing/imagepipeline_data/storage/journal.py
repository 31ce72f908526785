"""An append-only sequence of files, which any number of writers may race to extend."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from imagepipeline_data.storage.damage import Missing, read_stored
from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.store import Store


@dataclass(frozen=True)
class Journal:
    store: Store
    folder: Location
    suffix: str = ".json"

    def numbers(self) -> list[int]:
        """The entries so far, oldest first. They count from 1."""
        return self._numbers_in(entry.name for entry in self.folder.entries())

    def _numbers_in(self, names: Iterable[str]) -> list[int]:
        stems = (name.removesuffix(self.suffix) for name in names)
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def entry(self, number: int) -> Location:
        return self.folder / f"{number:08d}{self.suffix}"

    def append(self, data: bytes, *, after: int) -> bool:
        """Adds the entry that follows number `after`. On False, read again and decide again."""
        return self.store.write_once(self.entry(after + 1), data)


class MirroredJournal(Journal):
    """A journal that cannot be made again. Each entry has a copy, so a lost one is noticed and can return."""

    @property
    def copies(self) -> Journal:
        return Journal(self.store, self.folder / "copies", ".copy")

    def list_ahead(self) -> None:
        self.folder.list_ahead()
        self.copies.folder.list_ahead()

    def length(self) -> int:
        """The highest number that was ever written, as far as can be told."""
        return max([0, *itertools.chain(*self._present_and_copied())])

    def entries(self) -> list[Location]:
        """Every entry, oldest first. Raises Missing for a gap, and for a last entry that is gone.

        A run on S3 may lack what others have appended in the last seconds, until its own append fails.
        """
        present, copied = self._present_and_copied()
        numbers = range(1, max([0, *copied, *present]) + 1)
        for number in numbers:
            if number not in present and not self.entry(number).exists():
                raise Missing.of(self.entry(number))
        self.store.prefetch(files := [self.entry(number) for number in numbers])
        return files

    def append(self, data: bytes, *, after: int) -> bool:
        if not super().append(data, after=after):
            self.store.look_again(self.store.root)  # Another run is at work.
            return False
        self.store.write_soon(self.copies.entry(after + 1), data, once=True)
        # Format 1 or a killed writer may have left earlier entries without a copy.
        for number in set(range(1, after + 1)) - self._present_and_copied()[1]:
            self.copies.append(read_stored(self.entry(number)), after=number - 1)
        return True

    def _present_and_copied(self) -> tuple[set[int], set[int]]:
        own, copies = map(self.store.last_listing, (self.folder, self.copies.folder))
        if own is not None and copies is not None:
            paths = [entry.name for entry in (*own, *copies)]
        else:  # On S3 that is one request for both.
            paths = [path.removeprefix("copies/") for path, _ in self.folder.walk()]
        return set(self._numbers_in(paths)), set(self.copies._numbers_in(paths))
