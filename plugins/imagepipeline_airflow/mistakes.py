"""Gathers the mistakes in a form, so that one run tells them all."""

from collections.abc import Iterator
from contextlib import contextmanager

from imagepipeline_data.errors import UserError


class Mistakes:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}

    def add(self, error: UserError) -> None:
        self._lines |= dict.fromkeys(str(error).splitlines())

    @contextmanager
    def noted(self) -> Iterator[None]:
        """A `UserError` ends this block, and is kept for `refuse`."""
        try:
            yield
        except UserError as error:
            self.add(error)

    def refuse(self) -> None:
        if self._lines:
            raise UserError("\n".join(self._lines))
