"""One model's review, as any number of tabs and threads see and change it."""

import threading
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.reviews import LabelDecision, Review
from imagepipeline.review.viewing import UnreachableFile, file_of, viewable
from imagepipeline.review.worklist import Item, Worklist
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json

DROPPED = ""
"""The page writes a decision as the label that it gives, as this, or as null for none."""


class Change(BaseModel):
    id: str
    before: str | None
    """The decision that the page was showing. If another stands by now, the change is refused."""
    after: str | None


class Desk:
    def __init__(self, store: Store, name: str, round_file: Location | None = None) -> None:
        self.store, self.name, self._round_file = store, Registry(store, name).name, round_file
        self._review, self._lock = Review(store, self.name), threading.RLock()
        self._worklist = Worklist.read(self._review.refresh(), round_file)

    def overview(self) -> Json:
        """Returns all that the page shows. A run may have ended since the last time."""
        with self._lock:
            worklist = self._read_again()
            return {
                "classes": [(name, worklist.examples.get(name, [])) for name in worklist.classes],
                "several": not worklist.labelling.is_exclusive,
                "items": [_described(each, worklist) for each in worklist.items.values()],
                "decisions": self.decisions(),
            }

    def waiting(self) -> list[Item]:
        return [each for each in self._worklist.items.values() if each.id not in self._review.decisions]

    def decisions(self) -> dict[str, str | None]:
        """Returns them by id, the oldest first."""
        with self._lock:
            return {id: self._standing(id) for id in self._review.refresh().decisions}

    def decide(self, changes: Sequence[Change], by: str | None) -> list[str]:
        """Stores the changes as one entry, and returns the ids of those that somebody else got to first.

        A change that has been made already is no conflict, so the page may send again what got no answer.
        """
        with self._lock:
            while True:
                self._review.refresh()
                due = [each for each in changes if self._standing(each.id) != each.after]
                refused = [each.id for each in due if self._standing(each.id) != each.before]
                due = [each for each in due if each.id not in refused]
                made = [
                    self._decision(self.item(each.id), each.after) for each in due if each.after is not None
                ]
                undone = [each.id for each in due if each.after is None]
                if not due or self._review.append(made, undone, by):
                    return refused

    def item(self, id: str) -> Item:
        """Another of Airflow's processes may have served the page, from a newer run."""
        with self._lock:
            if item := self._worklist.items.get(id) or self._read_again().items.get(id):
                return item
        raise UserError("That picture is not in the review any more. Reload the page.")

    def file(self, sha1: str) -> bytes:
        with self._lock:
            record = self._worklist.records.get(sha1) or self._read_again().records.get(sha1)
        if not record:
            raise UserError("The review has no such picture.")
        return file_of(record, sha1)

    def picture(self, sha1: str, size: str) -> bytes:
        """If the source is out of reach, this is the small picture that the model saw."""
        recipe = self._worklist.facts.image
        try:
            return viewable(self.file(sha1), size, recipe.range)
        except UnreachableFile:
            cache = picture_cache(self.store, recipe)
            if not len(found := cache.index(sha1s=pa.array([sha1])).filter(pc.field("error").is_null())):
                raise
            return next(cache.read(found))

    def _read_again(self) -> Worklist:
        """Returns the new list. The desk also goes on knowing the old one, which a tab may still show."""
        old, new = self._worklist, Worklist.read(self._review.refresh(), self._round_file)
        self._worklist = Worklist(new.facts, old.items | new.items, new.examples, old.records | new.records)
        return new

    def _standing(self, id: str) -> str | None:
        decision = self._review.decisions.get(id)
        return (decision.label or DROPPED) if decision else None

    def _decision(self, item: Item, label: str) -> LabelDecision:
        facts = self._worklist.facts
        known = {*self._worklist.classes, *self._worklist.labelling.choices(item.label or "").present}
        for name in self._worklist.labelling.choices(label).present if label else ():
            if name not in known:
                raise UserError(f'"{self.name}" has no class "{name}". {did_you_mean(name, known)}')
        copy = file_of(item.record, item.sha1) if label and item.is_picked else None
        return LabelDecision(
            key=item.key,
            sha1=item.sha1,
            was=item.label,
            label=label or None,
            is_test=item.is_in_test_split and not (item.is_picked or item.reason == "held back"),
            copy_sha1=self._review.store_copy(item.sha1, copy) if copy else None,
            task=facts.task,
            rename=facts.rename,
        )


def _described(item: Item, worklist: Worklist) -> Json:
    """A held-back picture may be unfamiliar and yet look most like its own class, which suggests nothing."""
    labelling = worklist.labelling
    suggested = labelling.read(item.suggested)
    if item.reason == "held back" and suggested in labelling.choices(item.label or "").present:
        suggested = None
    return {
        **{name: getattr(item, name) for name in ("id", "reason", "key", "sha1", "label")},
        "suggested": suggested,
        "blind": item.is_in_test_split,
    }
