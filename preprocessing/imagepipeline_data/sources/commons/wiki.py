"""The questions that a listing puts to the wiki. Each is asked once, even over the dates of a backfill."""

import logging
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import TypeAdapter

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.api import Api, Json, batches, joined, open_api
from imagepipeline_data.sources.commons.files import File, describe
from imagepipeline_data.sources.commons.settings import CommonsSettings, Limits
from imagepipeline_data.sources.commons.stored import cache_key, remove_older_than
from imagepipeline_data.sources.commons.titles import CATEGORY, category_name
from imagepipeline_data.sources.listing import Request
from imagepipeline_data.storage.latest import Latest
from imagepipeline_data.storage.layout import COMMONS_LISTINGS

SHARED_SECONDS = 24 * 3600
_REDIRECT_TEMPLATE = "Template:Category redirect"
_TEMPLATE_CALL = re.compile(r"\{\{([^{}|]+)((?:\|[^{}]*?)+)(?=\}\}|\{\{)")
_HARD_REDIRECT = re.compile(r"\s*#\w+\s*:?\s*(\[\[[^\]]+\]\])")

log = logging.getLogger(__name__)


class Category(NamedTuple):
    name: str
    page_id: int | None
    """A category can hold files without having a page."""
    hidden: bool
    files: int
    """The wiki's running count, which can drift. Good for planning only, as is the next."""
    subcategories: int
    redirect: str | None


@dataclass
class Answers:
    taken: float = field(default_factory=time.time)
    categories: dict[str, Category] = field(default_factory=dict)
    names: dict[int, str | None] = field(default_factory=dict)
    subcategories: dict[str, list[str]] = field(default_factory=dict)
    members: dict[str, dict[int, float]] = field(default_factory=dict)
    page_ids: dict[str, int | None] = field(default_factory=dict)
    files: dict[int, File | None] = field(default_factory=dict)

    def count(self) -> int:
        return sum(len(answers) for answers in vars(self).values() if isinstance(answers, dict))


class Wiki:
    def __init__(self, api: Api, limits: Limits, answers: Answers) -> None:
        self._api, self._limits, self._known = api, limits, answers
        self._met: set[str] = set()

    def categories(self, names: Sequence[str]) -> list[Category]:
        self._meet(names)
        unknown = [CATEGORY + name for name in dict.fromkeys(names) if name not in self._known.categories]
        properties = {
            "prop": "info|categoryinfo|templates",
            "tltemplates": _REDIRECT_TEMPLATE,
            "tllimit": "max",
        }
        for batch in batches(unknown):
            pages = dict(self._api.pages_titled(batch, **properties))
            targets = self._redirect_targets(pages.values())
            for title, page in pages.items():
                if page.get("invalid"):
                    raise UserError(f'"{title}" cannot be a title: {page["invalidreason"]}')
                counts = page.get("categoryinfo", {})
                self._known.categories[_name(title)] = Category(
                    name=_name(page["title"]),
                    page_id=page.get("pageid"),
                    hidden=counts.get("hidden", False),
                    files=counts.get("files", 0),
                    subcategories=counts.get("subcats", 0),
                    redirect=targets.get(page["title"]),
                )
        return [self._known.categories[name] for name in names]

    def names_now(self, page_ids: Sequence[int]) -> list[str | None]:
        """What these category pages are called today."""
        for batch in batches(page_id for page_id in page_ids if page_id not in self._known.names):
            pages, _ = self._api.pages(pageids=joined(batch))
            names = {page["pageid"]: _name(page["title"]) for page in pages if page.get("ns") == 14}
            self._known.names |= {page_id: names.get(page_id) for page_id in batch}
        return [self._known.names[page_id] for page_id in page_ids]

    def subcategories(self, name: str) -> list[str]:
        if name not in self._known.subcategories:
            names = []
            for member in self._list(name, "subcat", "title"):
                names.append(_name(member["title"]))
                self._meet(names[-1:])
            self._known.subcategories[name] = sorted(names)
        return self._known.subcategories[name]

    def members(self, name: str) -> dict[int, float]:
        """The page id of each file in the category, and since when it has been there."""
        if name not in self._known.members:
            self._known.members[name] = {
                member["pageid"]: datetime.fromisoformat(member["timestamp"]).timestamp()
                for member in self._list(name, "file", "ids|timestamp")
            }
        return self._known.members[name]

    def page_ids(self, titles: Sequence[str]) -> list[int | None]:
        """The page of each file, through the redirect that a rename leaves."""
        unknown = [title for title in dict.fromkeys(titles) if title not in self._known.page_ids]
        for title, page in self._api.pages_titled(unknown, redirects=1):
            self._known.page_ids[title] = page.get("pageid")
        return [self._known.page_ids[title] for title in titles]

    def files(self, page_ids: Iterable[int]) -> Iterator[tuple[int, File | None]]:
        """Asks only as far as the caller reads, so a capped class costs its cap and not its size."""
        for batch in batches(page_ids):
            if unknown := [page_id for page_id in batch if page_id not in self._known.files]:
                self._known.files |= describe(self._api, unknown)
            yield from ((page_id, self._known.files[page_id]) for page_id in batch)

    def random_files(self) -> Iterator[int]:
        """Every file once, in the wiki's shuffled order, from a random start."""
        for query in self._api.query(list="random", rnnamespace=6, rnlimit="max"):
            yield from (page["id"] for page in query.get("random", ()))

    def nearest_category(self, name: str) -> str | None:
        prefix = name[: max(1, len(name) // 2)]
        query = next(self._api.query(list="allcategories", acprefix=prefix, acmin=1, aclimit="max"))
        others = {entry["category"] for entry in query.get("allcategories", ())} - {name}
        return next(iter(get_close_matches(name, others, n=1, cutoff=0.8)), None)

    def _list(self, name: str, kind: str, properties: str) -> Iterator[Json]:
        # Not a generator, which lacks the timestamp, and not sorted by it, which would ignore `cmtype`.
        for query in self._api.query(
            list="categorymembers", cmtitle=CATEGORY + name, cmtype=kind, cmprop=properties, cmlimit="max"
        ):
            yield from query.get("categorymembers", ())

    def _meet(self, names: Iterable[str]) -> None:
        self._met.update(names)
        if len(self._met) > self._limits.categories:
            raise UserError(
                f"source.commons reaches more than {self._limits.categories:,} categories. "
                "Lower `depth`, add patterns to `exclude`, or raise `limits.categories`."
            )

    def _redirect_targets(self, pages: Iterable[Json]) -> dict[str, str | None]:
        page_ids = [page["pageid"] for page in pages if page.get("redirect") or page.get("templates")]
        if not page_ids:
            return {}
        texts, _ = self._api.pages(
            pageids=joined(page_ids), prop="revisions", rvprop="content", rvslots="main"
        )
        return {
            page["title"]: redirect_target(page["revisions"][0]["slots"]["main"].get("content", ""))
            for page in texts
            if "revisions" in page
        }


def redirect_target(wikitext: str) -> str | None:
    """Where a redirecting page points. Its template has many aliases, and may not be the page's first."""
    if hard := _HARD_REDIRECT.match(wikitext):
        arguments = [hard[1]]
    else:
        calls = _TEMPLATE_CALL.findall(wikitext)
        calls.sort(key=lambda call: not re.search("redir|see ?cat", call[0], re.IGNORECASE))
        arguments = [
            re.sub(r"^\s*1\s*=", "", part) for _, parts in calls[:1] for part in parts.split("|")[1:]
        ]
    try:
        return next((category_name(argument) for argument in arguments if "=" not in argument), None)
    except ValueError:
        return None


@contextmanager
def open_wiki(settings: CommonsSettings, request: Request) -> Iterator[Wiki]:
    """Opens the wiki. Without a date nothing is reused, since timestamps show no removal or re-upload."""
    with open_api(request.store, settings) as api:
        if request.as_of is None:
            yield Wiki(api, settings.limits, Answers())
            return
        remove_older_than(request.store, COMMONS_LISTINGS, SHARED_SECONDS)
        stored = Latest(request.store, COMMONS_LISTINGS, cache_key(settings.api, request))
        adapter = TypeAdapter(Answers)
        answers, now = adapter.validate_python(stored.read()), time.time()
        # A listing from the future was made under a fast clock, and would otherwise stay fresh for too long.
        if not max(request.as_of.timestamp(), now - SHARED_SECONDS) <= answers.taken <= now + 60:
            answers = Answers()
        if before := answers.count():
            log.info("Using the listing of %s", time.strftime("%F %T UTC", time.gmtime(answers.taken)))
        yield Wiki(api, settings.limits, answers)
        if answers.count() > before:
            stored.write(adapter.dump_python(answers, mode="json"))


def _name(title: str) -> str:
    return title.partition(":")[2]
