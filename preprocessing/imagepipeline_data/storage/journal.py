"""An append-only sequence of files, which any number of writers may race to extend."""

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

    def length(self) -> int:
        """The highest number that was ever written, as far as can be told."""
        return max([0, *self.copies.numbers(), *self.numbers()])

    def entries(self) -> list[Location]:
        """Every entry, oldest first. Raises Missing for a gap, and for a last entry that is gone."""
        paths = [path for path, _ in self.folder.walk()]  # On S3 that is one request for both.
        present = set(self._numbers_in(paths))
        copied = self.copies._numbers_in(path.removeprefix("copies/") for path in paths)
        numbers = range(1, max([0, *copied, *present]) + 1)
        for number in numbers:
            if number not in present and not self.entry(number).exists():
                raise Missing.of(self.entry(number))
        self.store.prefetch(files := [self.entry(number) for number in numbers])
        return files

    def append(self, data: bytes, *, after: int) -> bool:
        if not super().append(data, after=after):
            return False
        self.copies.append(data, after=after)
        self.copy_entries(after)
        return True

    def copy_entries(self, last: int) -> None:
        """Supplies the copies that format 1 or a killed writer did not make."""
        for number in set(range(1, last + 1)) - set(self.copies.numbers()):
            self.copies.append(read_stored(self.entry(number)), after=number - 1)
