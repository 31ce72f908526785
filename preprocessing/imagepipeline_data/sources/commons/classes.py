"""From a job's settings to its classes, and the files that each could have."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from imagepipeline_data.errors import UserError
from imagepipeline_data.progress import progress
from imagepipeline_data.sources.commons.manifest import read_files
from imagepipeline_data.sources.commons.settings import ClassSettings, CommonsSettings, ParentSettings
from imagepipeline_data.sources.commons.stored import SavedChoices
from imagepipeline_data.sources.commons.tree import CategoryPath, Walker
from imagepipeline_data.sources.commons.wiki import Category, Wiki
from imagepipeline_data.sources.listing import Request


@dataclass
class Candidates:
    name: str | None
    """None holds the files of a manifest without labels."""
    exclude: tuple[str, ...]
    cap: int | None
    random: int | None = None
    min_pictures: int = 0
    """Above zero for a class that was found below a parent."""
    tree: dict[Category, CategoryPath] = field(default_factory=dict)
    files: list[int | str] = field(default_factory=list)
    """Those that were named one by one."""

    members: dict[int, CategoryPath] = field(default_factory=dict)
    """Page ids as of the run's date. A file that was named has an empty path."""
    later: set[int] = field(default_factory=set)
    """Page ids that joined after that date."""
    unknown: list[str] = field(default_factory=list)
    """Titles that the wiki does not have."""

    def add_tree(self, tree: dict[Category, CategoryPath]) -> None:
        for category, path in tree.items():
            self.tree[category] = min(path, self.tree.get(category, path), key=len)


class ClassFinder:
    def __init__(self, wiki: Wiki, settings: CommonsSettings, request: Request, saved: SavedChoices) -> None:
        self._wiki, self._settings, self._request, self._saved = wiki, settings, request, saved
        self._walker = Walker(wiki, settings.hidden)
        self._renamed: set[str] = set()
        self.notes: list[str] = []

    def find(self) -> list[Candidates]:
        """Every graph is walked and checked before any file is listed, so that a mistake shows early."""
        settings = self._settings
        labelled, labelling = self._request.labelled, self._request.labelling
        listed = read_files(settings.manifest, labelled, labelling) if settings.manifest else {}
        named = settings.classes | settings.standing_additions
        self._wiki.categories([category for one in named.values() for category in one.categories])
        classes: dict[str | None, Candidates] = {name: self._named(name, one) for name, one in named.items()}
        if settings.parent:
            classes |= {found.name: found for found in self._below(settings.parent, named)}
        for label, files in listed.items():
            candidates = classes.setdefault(label, Candidates(label, settings.exclude, settings.cap))
            if candidates.random:
                raise UserError(
                    f'The class "{label}" is random, and {settings.manifest} has files for it. Rename one.'
                )
            candidates.files += files
        self._list_members(list(classes.values()))
        self._take_notes()
        return list(classes.values())

    def _named(self, name: str, one: ClassSettings) -> Candidates:
        exclude = self._settings.exclude + one.exclude
        candidates = Candidates(
            name, exclude, one.cap or self._settings.cap, one.random, files=list(one.files)
        )
        depth = self._settings.depth if one.depth is None else one.depth
        for title in one.categories:
            root = self._locate(title)
            tree = self._walker.walk(root, depth, exclude)
            if not any(category.files or self._wiki.members(category.name) for category in tree):
                raise UserError(f'source.commons, class "{name}": {self._explain_empty(root, depth)}')
            candidates.add_tree(tree)
        return candidates

    def _locate(self, title: str) -> Category:
        """The category of that name. A rename that left no redirect is made to look as if it had."""
        (category,) = self._wiki.categories([title])
        if category.page_id is None and title in self._saved.pages:
            (name,) = self._wiki.names_now([self._saved.pages[title]])
            category = category._replace(redirect=name)
            self._renamed.add(category.name)
        if page_id := self._walker.chain(category)[-1].page_id:
            self._saved.pages[title] = page_id
        return category

    def _explain_empty(self, root: Category, depth: int) -> str:
        target = self._walker.chain(root)[-1]
        subject = f'the category "{root.name}"' + (
            f' redirects to "{target.name}", which' if target != root else ""
        )
        if target.subcategories:
            return f"{subject} has no files within `depth: {depth}`. Raise that to enter its subcategories."
        if target.page_id:
            return f"{subject} is empty. Name one that holds files."
        nearest = self._wiki.nearest_category(target.name)
        return f"{subject} does not exist. " + (
            f'Did you mean "{nearest}"?' if nearest else "Check its spelling."
        )

    def _below(self, parent: ParentSettings, named: dict[str, ClassSettings]) -> Iterator[Candidates]:
        settings, walker = self._settings, self._walker
        root = self._locate(parent.category)
        names = sorted({name for one in walker.chain(root) for name in self._wiki.subcategories(one.name)})
        if not names:
            has_files = walker.chain(root)[-1].files
            problem = f'"{root.name}" has no subcategories. Name it in `classes` instead.'
            raise UserError(
                f"source.commons.parent: {problem if has_files else self._explain_empty(root, 0)}"
            )
        claimed = {
            walker.chain(self._locate(title))[-1] for one in named.values() for title in one.categories
        }
        earlier = self._earlier_classes()
        classes: dict[str, Candidates] = {}
        for _, chain in walker.admitted(names, settings.exclude):
            target = chain[-1]
            if target in claimed:
                continue
            name = earlier[target] = earlier.get(target) or self._new_name(target)
            if name not in named:
                self._saved.classes[name] = target.page_id or chain[0].page_id or 0
                found = Candidates(name, settings.exclude, settings.cap, min_pictures=parent.min_pictures)
                classes.setdefault(name, found).add_tree(
                    walker.walk(chain[0], settings.depth, settings.exclude)
                )
                if name != target.name:
                    self.notes.append(
                        f'The class "{name}" comes from the category now called "{target.name}".'
                    )
        yield from classes.values()

    def _earlier_classes(self) -> dict[Category, str]:
        """The class of each category that was one before, under whichever name."""
        remembered = self._saved.classes
        titles = zip(remembered, self._wiki.names_now(list(remembered.values())), strict=True)
        alive = {name: title for name, title in titles if title}
        chains = map(self._walker.chain, self._wiki.categories(list(alive.values())))
        # When one class was merged into another, the one that stayed put comes last and keeps its name.
        ordered = sorted(zip(alive, chains, strict=True), key=lambda pair: -len(pair[1]))
        self._saved.classes = {name: remembered[name] for name in alive}
        return {chain[-1]: name for name, chain in ordered}

    def _new_name(self, category: Category) -> str:
        """A renamed category keeps its class, even from a new one that has taken its old title."""
        taken = category.name in self._saved.classes
        return f"{category.name} ({category.page_id})" if taken else category.name

    def _list_members(self, classes: list[Candidates]) -> None:
        categories = {category for one in classes for category in one.tree}
        total = sum(category.files for category in categories) + sum(len(one.files) for one in classes)
        if total > (limit := self._settings.limits.files):
            raise UserError(
                f"source.commons reaches {total:,} files, and `limits.files` is {limit:,}. A cap does not "
                "spare the listing: name smaller categories, lower `depth`, or raise the limit."
            )
        with progress("Listing", len(categories), "categories") as advance:
            for category in sorted(categories, key=lambda category: category.name):
                self._wiki.members(category.name)
                advance(1)
        date = self._request.as_of.timestamp() if self._request.as_of else float("inf")
        for one in classes:
            titles = [file for file in one.files if isinstance(file, str)]
            found = dict(zip(titles, self._wiki.page_ids(titles), strict=True))
            one.unknown = [title for title, page_id in found.items() if page_id is None]
            page_ids = (found[file] if isinstance(file, str) else file for file in one.files)
            one.members = {page_id: () for page_id in page_ids if page_id is not None}
            for category, path in sorted(one.tree.items(), key=lambda pair: (len(pair[1]), pair[1])):
                for page_id, added in self._wiki.members(category.name).items():
                    if added <= date:
                        one.members.setdefault(page_id, path)
                    else:
                        one.later.add(page_id)

    def _take_notes(self) -> None:
        for name, target in self._walker.redirects.items():
            verb = "was renamed" if name in self._renamed else "redirects"
            self.notes.append(f'The category "{name}" {verb} to "{target}", which was followed.')
        if hidden := self._walker.hidden:
            self.notes.append(
                f'Hidden subcategories were not entered: {len(hidden)}, such as "{min(hidden)}". '
                "`hidden: true` enters them."
            )
        for name in sorted(self._settings.added_classes.keys() - self._settings.standing_additions.keys()):
            self.notes.append(
                f'The added class "{name}" gives way to the job\'s own class of that name or category.'
            )
        self.notes = list(dict.fromkeys(self.notes))
