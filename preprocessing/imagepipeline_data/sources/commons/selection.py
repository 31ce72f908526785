"""Chooses each class's pictures: overlaps first, then the filters, the cap and the random classes."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from more_itertools import chunked

from imagepipeline_data.progress import progress
from imagepipeline_data.sources.commons.classes import Candidates, ClassFinder
from imagepipeline_data.sources.commons.files import File
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.commons.stored import SavedChoices, saved_choices
from imagepipeline_data.sources.commons.titles import FILE, matches
from imagepipeline_data.sources.commons.wiki import Wiki, open_wiki
from imagepipeline_data.sources.listing import Request

_DRAWS_FOR_EACH_PICTURE = 50  # Or a filter that nothing passes would draw the whole wiki.
_NO_FILE = "no such file"
_NOT_A_PICTURE = "not a picture"


@dataclass
class Chosen:
    candidates: Candidates
    files: list[File] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    rejected: dict[str, str] = field(default_factory=dict)
    """Files that were named one by one and cannot be had, with the reason."""
    shared: list[File] = field(default_factory=list)
    """Its members beyond its cap that another class has chosen. They have this label too."""

    @property
    def waits(self) -> bool:
        """A subcategory that has yet to grow, or a class that was still empty on the run's date."""
        one = self.candidates
        enough = min(one.min_pictures, one.cap or one.min_pictures)
        return len(self.files) < enough or bool(one.later and not self.files)


@dataclass(frozen=True)
class Survey:
    classes: list[Chosen]
    overlaps: Counter[tuple[str, ...]]
    """How many files each set of classes has in common."""
    notes: list[str]


def survey(
    settings: CommonsSettings, request: Request, *, remember: bool = True, defer: bool = False
) -> Survey:
    """Chooses each class's files, and downloads nothing. `defer` leaves uncapped classes to `files_of`."""
    with open_wiki(settings, request) as wiki, saved_choices(settings.api, request, keep=remember) as saved:
        finder = ClassFinder(wiki, settings, request, saved)
        found = finder.find()
        listed = [Chosen(one) for one in found if not one.random]
        # Taken before the overlaps and the cap: whatever those leave out is still no negative example.
        taken = {page_id for one in found for page_id in chain(one.members, one.later)}
        overlaps = _settle_overlaps(listed, overlap_rule(settings, request))
        _choose(wiki, settings, [one for one in listed if one.candidates.cap or not defer])
        _share(listed)
        drawn = [Chosen(one) for one in (*found, *_random_negatives(settings, request, listed)) if one.random]
        for chosen in drawn:
            _draw(wiki, settings, chosen, saved, taken)
    return Survey(listed + drawn, overlaps, finder.notes)


def files_of(chosen: Chosen, settings: CommonsSettings, request: Request, at_once: int) -> Iterator[File]:
    """Yields the files of a class of a deferred survey. Without a cap, they come by page id."""
    if chosen.candidates.cap or chosen.candidates.random:
        yield from sorted(chosen.files)
        return
    for page_ids in chunked(sorted(chosen.candidates.members), at_once):
        with open_wiki(settings, request) as wiki:  # Anew, so that it forgets the last files.
            files = list(_usable(wiki, settings, chosen, page_ids))
        yield from files
    chosen.rejected |= dict.fromkeys(chosen.candidates.unknown, _NO_FILE)


def overlap_rule(settings: CommonsSettings, request: Request) -> str:
    if not request.labelled:
        return "first"
    return settings.overlap if request.labelling.is_exclusive else "keep"


def _settle_overlaps(classes: list[Chosen], rule: str) -> Counter[tuple[str, ...]]:
    counts = Counter(chain.from_iterable(chosen.candidates.members for chosen in classes))
    claims: dict[int, list[Chosen]] = defaultdict(list)
    for chosen in classes:
        for page_id in chosen.candidates.members:
            if counts[page_id] > 1:
                claims[page_id].append(chosen)
    for page_id, rivals in claims.items() if rule != "keep" else ():
        steps = [len(rival.candidates.members[page_id]) for rival in rivals]
        nearest = rivals[steps.index(min(steps))] if steps.count(min(steps)) == 1 else None
        winner = {"drop": None, "nearest": nearest, "first": rivals[0]}[rule]
        for rival in rivals:
            if rival is not winner:
                del rival.candidates.members[page_id]
                rival.left_out["also in another class"] += 1
    return Counter(tuple(rival.candidates.name or "" for rival in rivals) for rivals in claims.values())


def _choose(wiki: Wiki, settings: CommonsSettings, classes: list[Chosen]) -> None:
    shares = [
        min(len(one.candidates.members), one.candidates.cap or settings.limits.files) for one in classes
    ]
    with progress("Reading file pages", sum(shares), "files") as advance:
        for chosen, share in zip(classes, shares, strict=True):
            one, settled = chosen.candidates, chosen.left_out.total()
            # A file's rank depends on nothing else, so a newcomer displaces at most one other under the cap.
            ranked = sorted(one.members, key=lambda page_id: hashlib.sha256(b"%d" % page_id).digest())
            for file in islice(_usable(wiki, settings, chosen, ranked), share):
                chosen.files.append(file)
                advance(1)
            advance(share - len(chosen.files))
            seen = len(chosen.files) + len(chosen.rejected) + chosen.left_out.total() - settled
            chosen.left_out += Counter({"beyond the cap": len(ranked) - seen})
            chosen.rejected |= dict.fromkeys(one.unknown, _NO_FILE)


def _share(classes: list[Chosen]) -> None:
    """Otherwise a file that only one of its classes had room for would teach that it lacks the others."""
    files = {file.page_id: file for chosen in classes if not chosen.waits for file in chosen.files}
    for chosen in classes:
        own, patterns = {file.page_id for file in chosen.files}, _excluded_files(chosen)
        others = (files[each] for each in chosen.candidates.members if each in files and each not in own)
        chosen.shared = [file for file in others if not matches(file.title, patterns)]


def _excluded_files(chosen: Chosen) -> list[str]:
    return [each for each in chosen.candidates.exclude if each.casefold().startswith(FILE.casefold())]


def _usable(wiki: Wiki, settings: CommonsSettings, chosen: Chosen, page_ids: Iterable[int]) -> Iterator[File]:
    patterns = _excluded_files(chosen)
    for page_id, file in wiki.files(page_ids):
        if file is None or not file.is_picture:
            reason = _NOT_A_PICTURE if file else _NO_FILE
            if chosen.candidates.members.get(page_id) == ():
                chosen.rejected[file.title if file else str(page_id)] = reason
            else:
                chosen.left_out[reason] += 1
        elif matches(file.title, patterns):
            chosen.left_out["excluded"] += 1
        elif file.nominated_for_deletion:
            chosen.left_out["nominated for deletion"] += 1
        elif settings.licences and not (file.licence and matches(file.licence, settings.licences)):
            chosen.left_out["under another licence"] += 1
        else:
            yield file


def _random_negatives(settings: CommonsSettings, request: Request, listed: list[Chosen]) -> list[Candidates]:
    """A job with one class is a detector, and gets as many random files. Added classes do not end that."""
    own = [chosen for chosen in listed if chosen.candidates.name not in settings.standing_additions]
    has_random = any(one.random for one in (settings.classes | settings.standing_additions).values())
    is_test_set = "/" in request.name  # Those are asked for as MODEL/TEST_SET.
    if len(own) != 1 or has_random or settings.parent or is_test_set or not request.labelled:
        return []
    name = "random" if any(chosen.candidates.name == "other" for chosen in listed) else "other"
    return [Candidates(name, settings.exclude, None, random=len(own[0].files))]


def _draw(
    wiki: Wiki, settings: CommonsSettings, chosen: Chosen, saved: SavedChoices, taken: set[int]
) -> None:
    """Takes what was drawn before, and draws only what is lacking."""
    one = chosen.candidates
    assert one.name and one.random
    drawn = saved.draws.setdefault(one.name, [])
    kept = [page_id for page_id in drawn if page_id not in taken]
    chosen.files += islice(_usable(wiki, settings, chosen, kept), one.random)
    taken.update(drawn)
    lacking = one.random - len(chosen.files)
    fresh = islice((page_id for page_id in wiki.random_files() if page_id not in taken), _most_draws(lacking))
    with progress(f'Drawing "{one.name}"', lacking, "files") as advance:
        for file in islice(_usable(wiki, settings, chosen, fresh), lacking):
            chosen.files.append(file)
            drawn.append(file.page_id)
            advance(1)
    taken.update(drawn)


def _most_draws(lacking: int) -> int:
    return _DRAWS_FOR_EACH_PICTURE * max(lacking, 20)
