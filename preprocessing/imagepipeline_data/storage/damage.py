"""The error for a stored file that is not what was written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Self

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.location import Location


class Damaged(UserError):
    """A stored file has changed. The arguments, a message and a URI, can cross Beam and a launcher."""

    @classmethod
    def of(cls, file: Location, problem: str = "its checksum does not match") -> Self:
        return cls(f"{file} is damaged: {problem}.", file.uri)

    @property
    def file(self) -> Location:
        return Location.parse(self.args[1])

    def __str__(self) -> str:
        return self.args[0]


class Missing(Damaged):
    """The file is gone. Code that races with a writer or with `gc` expects this now and then."""

    @classmethod
    def of(cls, file: Location, problem: str = "is missing") -> Self:
        return cls(f"{file} {problem}.", file.uri)


@contextmanager
def required(file: Location) -> Iterator[None]:
    """Goes around the use of a file that has to exist."""
    try:
        yield
    except FileNotFoundError:
        raise Missing.of(file) from None


@contextmanager
def open_stored(file: Location) -> Iterator[BinaryIO]:
    with required(file), file.open() as stream:
        yield stream


def read_stored(file: Location) -> bytes:
    with required(file):
        return file.read_bytes()
