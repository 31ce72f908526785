"""A small document that changes, kept as the last entry of a journal. Write it under a lease."""

from collections.abc import Mapping
from typing import Any

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage.documents import Json, encode_json, read_json
from imagepipeline_data.storage.journal import Journal
from imagepipeline_data.storage.layout import Kind
from imagepipeline_data.storage.store import Store


class Latest:
    def __init__(self, store: Store, kind: Kind, name: str) -> None:
        self._journal, self._is_rebuildable = Journal(store, kind.at(store, name)), kind.is_rebuildable

    def read(self) -> Json:
        if not (numbers := self._journal.numbers()):
            return {}
        newest = self._journal.entry(numbers[-1])
        if self._is_rebuildable:
            return self._journal.store.read_or_set_aside(newest, read_json) or {}
        return read_json(newest)

    def write(self, document: Mapping[str, Any]) -> None:
        older = self._journal.numbers()
        is_written = self._journal.append(encode_json(document), after=(last := max(older, default=0)))
        # Old entries are removed, so a stalled writer can win a number that is long past.
        if not is_written or self._journal.numbers()[-1] != last + 1:
            raise RetriableError(f"Another run wrote to {self._journal.folder} at the same time. Try again.")
        for number in older:
            self._journal.entry(number).remove()
