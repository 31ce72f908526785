"""Publishes in a store on S3, which cannot rename, but can write an object only if there is none.

A file takes one such write. A folder takes four steps, and ends in the form that it has on a disk:

1. Its files are uploaded under `attempts/`.
2. A *claim*, which names that attempt, is written once into the target. This decides a race.
3. The files are copied there, and the summary last. Until then the folder counts as absent.
4. The attempt and the claim are deleted.

Whoever meets another's claim does steps 3 and 4 for it, with the same result. So nobody waits for a writer
that was killed. A claim whose attempt is gone is dead, and the next number follows it. A claim is never
deleted before its attempt, so a stalled writer that comes back has nothing left to copy.

A run whose claim is alone in the folder knows the outcome, unless it stalls. So it goes on after step 2, if
it can read the output from memory.
"""

from __future__ import annotations

import itertools
import json
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.bundles import prefetch
from imagepipeline_data.storage.filesystem import CLAIM, SUMMARY, Entry, is_claim
from imagepipeline_data.storage.layout import ATTEMPTS, Rooted
from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.outputs import Output
from imagepipeline_data.storage.s3.client import Unsupported
from imagepipeline_data.storage.s3.files import connect_to_bucket

_honouring: set[Location] = set()
"""The stores whose server has been seen to honour the condition."""
_remembered: ContextVar[Location | None] = ContextVar("remembered", default=None)


class _Claim(NamedTuple):
    attempt: str
    sizes: dict[str, int]


_DEAD = _Claim("", {})


class ByConditionalWrite:
    notice_seconds = 10.0

    def __init__(self, store: Rooted) -> None:
        self._store, self._files = store, connect_to_bucket(store.root.origin.removeprefix("s3://"))
        self._bucket = self._files.bucket

    @contextmanager
    def remembering(self) -> Iterator[None]:
        if _remembered.get() == self._store.root:  # The run around this stage sees to its writes.
            yield
            return
        outer = _remembered.set(self._store.root)
        try:
            with self._bucket.memory.remembering(self._store.root.path):
                try:
                    yield
                finally:
                    self._bucket.behind.wait()
                self._bucket.behind.confirm()
        finally:
            _remembered.reset(outer)
            self._bucket.behind.finish()

    def prefetch(self, files: Sequence[Location], read_tail: Callable[[Location], bytes] | None) -> None:
        prefetch(self._store, self._bucket, files, read_tail)

    def last_listing(self, folder: Location) -> list[Entry] | None:
        if self._bucket.memory.last_listing(folder.path) is None:
            self._bucket.behind.wait_for_listings(folder.path)
        return self._bucket.memory.last_listing(folder.path)

    def look_again(self, folder: Location) -> None:
        self._bucket.memory.doubt(folder.path)

    def clear(self, attempt: Location) -> None:
        self._bucket.behind.try_to(attempt.path, attempt.remove)

    def write_once(self, target: Location, data: bytes, private: bool = False) -> bool:
        self._await_turn()
        return self._bucket.put_new(target.path, data)

    def replace(self, target: Location, data: bytes, private: bool) -> None:
        self._await_turn()
        self._bucket.put(target.path, data)

    def soon(self, target: Location, data: bytes, write: Callable[[], object]) -> None:
        def checked() -> None:
            self._require_condition()
            write()

        self._bucket.behind.do(target.path, checked, data)

    def writer(self, target: Location) -> AbstractContextManager[BinaryIO]:
        return target.create()

    @contextmanager
    def draft(self) -> Iterator[Location]:
        """A local folder, whose files are then uploaded side by side."""
        with tempfile.TemporaryDirectory(prefix="imagepipeline-") as folder:
            yield Location.parse(folder) / "draft"

    def publish(self, draft: Location, target: Location) -> None:
        attempt = ATTEMPTS.at(self._store, uuid.uuid4().hex) if draft.is_local else draft
        own = _Claim(attempt.name, {path: entry.size for path, entry in draft.walk()})
        if draft.is_local and own.sizes.keys() == {SUMMARY}:  # One file needs no claim.
            if self.write_once(target / SUMMARY, (draft / SUMMARY).read_bytes()):
                self._bucket.memory.note_output(target.path, draft.entries())
            return
        try:
            if draft.is_local:
                self._bucket.in_parallel(lambda path: (draft / path).copy_file_to(attempt / path), own.sizes)
            self._contend(own, target, draft)
        except BaseException:
            with suppress(OSError, RetriableError):
                self._bucket.delete(self._sources(own))
            raise

    def discard(self, thing: Location) -> None:
        """Only `gc` may do this to an output, since its lease keeps others from publishing it anew."""
        paths = self._withdraw(thing)
        self._bucket.delete([(thing / path).path for path in paths if not is_claim(path)] or [thing.path])
        self._bucket.delete([(thing / path).path for path in paths if is_claim(path)])

    def move_away(self, thing: Location, target: Location) -> bool:
        """An output's files stay, withdrawn, since another run may be publishing it anew already."""
        self._files.copy(thing.path, target.path)
        if self._is_published(thing) and not self._store.relative(thing).startswith("runs/"):
            self._withdraw(thing)
        else:
            self.discard(thing)
        return True

    def _withdraw(self, thing: Location) -> list[str]:
        """Puts a dead claim in place of any summary, which hides the folder. Returns what is left in it."""
        self._bucket.behind.wait()
        self.look_again(thing)
        paths = [file.name for file in self._bucket.listing(f"{thing.path}/")]
        if SUMMARY in paths and not any(map(is_claim, paths)):
            self.write_once(_claim_in(thing, 1), json.dumps(_DEAD).encode())
            paths.append(_claim_in(thing, 1).name)
        claims = [thing / path for path in paths if is_claim(path)]
        fenced = [source for claim in claims for source in self._sources(self._read(claim))]
        self._bucket.delete([*fenced, (thing / SUMMARY).path] if claims else [])
        self._bucket.memory.forget_below(thing.path)
        return paths

    def _contend(self, own: _Claim, target: Location, draft: Location) -> None:
        """Returns once the target is published, from this attempt or from another."""
        number, written = 1, set[Location]()
        while True:
            if self.write_once(_claim_in(target, number), json.dumps(own).encode()):
                written.add(_claim_in(target, number))
            # Only now: an earlier claim may have come and gone, so winning the number proves nothing.
            held = {file.name for file in self._bucket.listing(f"{target.path}/")}
            if SUMMARY in held:
                return self._bucket.delete([*self._sources(own), *(file.path for file in written)])
            is_alone = len(held) == 1 and written == {target / name for name in held}
            if is_alone and self._may_go_on(own, target, draft):
                return self._carry_out_behind(own, target, held, Output.open(draft))
            for number in itertools.count(1):
                if (file := _claim_in(target, number)).name not in held:
                    break
                claim = own if file in written else self._read(file)
                # Another's may have been written since the listing, by one who came too late.
                if (claim is not own and self._is_published(target)) or self._carry_out(claim, target, held):
                    rest = [*self._sources(own), *(file.path for file in written)]
                    return self._bucket.delete([] if claim is own else rest)
                if claim is own and not self._is_published(target):
                    raise _stalled(target)

    def _may_go_on(self, own: _Claim, target: Location, draft: Location) -> bool:
        """A draft in the bucket is about to be cleared, and a run's folder is about to get its pins."""
        memory = self._bucket.memory
        return (
            draft.is_local and memory.may_be_output(target.path) and all(map(memory.get, self._sources(own)))
        )

    def _carry_out_behind(self, own: _Claim, target: Location, held: set[str], draft: Output) -> None:
        def carry_out() -> None:
            if not self._carry_out(own, target, held):  # Another may have done it for us.
                self._bucket.memory.forget_below(target.path)
                if not self._is_published(target) or Output.open(target).files != draft.files:
                    raise _stalled(target)

        def as_copied(path: str, source: str) -> Entry:
            known = self._bucket.memory.note_copy(source, (target / path).path, own.sizes[path])
            return Entry(path, False, known.size, time.time_ns(), tag=known.tag)

        self._bucket.memory.note_output(target.path, [*map(as_copied, own.sizes, self._sources(own))])
        self._bucket.behind.do(target.path, carry_out)

    def _carry_out(self, claim: _Claim, target: Location, held: set[str]) -> bool:
        """Returns False if the attempt is gone: the claim is dead, or somebody else was quicker."""
        if not claim.sizes:
            return False
        attempt = ATTEMPTS.at(self._store, claim.attempt)

        def copy(path: str) -> None:
            copied = self._files.copy_object((attempt / path).path, (target / path).path, claim.sizes[path])
            files.append(replace(copied, name=path))

        claims, files = set(filter(is_claim, held)), list[Entry]()
        try:
            self._bucket.in_parallel(copy, claim.sizes.keys() - {SUMMARY})
            if strays := held - claims - claim.sizes.keys():  # What a dead claim left.
                self._bucket.ask("head_object", (attempt / SUMMARY).path)
                self._bucket.delete([(target / path).path for path in strays])
            copy(SUMMARY)
        except FileNotFoundError:
            self._bucket.delete(self._sources(claim))
            return False
        spent = [*self._sources(claim), *((target / name).path for name in claims)]
        self._bucket.memory.note_output(target.path, files)
        self._bucket.behind.try_to(target.path, lambda: self._bucket.delete(spent))
        return True

    def _is_published(self, target: Location) -> bool:
        return self._bucket.head((target / SUMMARY).path) is not None

    def _read(self, file: Location) -> _Claim:
        self._bucket.memory.forget(file.path)
        try:
            return _Claim(*json.loads(file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return _DEAD

    def _sources(self, claim: _Claim) -> list[str]:
        return [(ATTEMPTS.at(self._store, claim.attempt) / path).path for path in claim.sizes]

    def _await_turn(self) -> None:
        if self._bucket.memory.covers(f"{self._store.root.path}/"):
            self._bucket.behind.confirm()
        self._require_condition()

    def _require_condition(self) -> None:
        """Some servers ignore the condition, and would let every racer win."""
        if self._store.root in _honouring:
            return
        probe = ATTEMPTS.at(self._store, uuid.uuid4().hex).path
        try:
            is_honoured = self._bucket.put_new(probe, b"1") and not self._bucket.put_new(probe, b"2")
        except Unsupported:
            is_honoured = False
        self._bucket.behind.try_to(probe, lambda: self._bucket.delete([probe]))
        if not is_honoured:
            raise UserError(
                f"The store cannot be {self._store.root}: its server does not honour If-None-Match on a "
                "write, so two runs could overwrite each other. Upgrade the server or what stands before it, "
                "or give another --store. Sources, scores and exports may stay there."
            )
        _honouring.add(self._store.root)


def _stalled(target: Location) -> RetriableError:
    return RetriableError(f"This process stalled, and its draft of {target} is gone. Try again.")


def _claim_in(folder: Location, number: int) -> Location:
    return folder / f"{CLAIM}{number}"
