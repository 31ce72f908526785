"""Walks the category graph, which has cycles, diamonds and redirects."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from imagepipeline_data.sources.commons.titles import matches
from imagepipeline_data.sources.commons.wiki import Category, Wiki

CategoryPath = tuple[str, ...]


@dataclass
class Walker:
    wiki: Wiki
    enters_hidden: bool
    redirects: dict[str, str] = field(default_factory=dict)
    """Those that were followed."""
    hidden: set[str] = field(default_factory=set)
    """Those that were passed over."""

    def chain(self, category: Category) -> list[Category]:
        """The category and those that it redirects to. Files linger in a redirect until a bot moves them."""
        chain = [category]
        while chain[-1].redirect:
            (target,) = self.wiki.categories([chain[-1].redirect])
            if target in chain:
                break
            self.redirects[chain[-1].name] = target.name
            chain.append(target)
        return chain

    def admitted(self, names: Sequence[str], exclude: Sequence[str]) -> list[tuple[str, list[Category]]]:
        """The subcategories to enter, each with its chain of redirects."""
        names = [name for name in names if not matches(name, exclude)]
        admitted = []
        for name, category in zip(names, self.wiki.categories(names), strict=True):
            chain = self.chain(category)
            if chain[-1].hidden and not self.enters_hidden:
                self.hidden.add(chain[-1].name)
            elif not matches(chain[-1].name, exclude):
                admitted.append((name, chain))
        return admitted

    def walk(self, root: Category, depth: int, exclude: Sequence[str]) -> dict[Category, CategoryPath]:
        """Each category within `depth` steps of the root, with the shortest path to it."""
        level: dict[Category, CategoryPath] = {one: (one.name,) for one in self.chain(root)}
        tree = dict(level)
        for _ in range(depth):
            paths: dict[str, CategoryPath] = {}
            # The widest go first, so that a graph beyond the limit is refused after few requests.
            for parent in sorted(level, key=lambda category: -category.subcategories):
                for name in self.wiki.subcategories(parent.name):
                    paths[name] = min(level[parent], paths.get(name, level[parent]))
            level = {}
            for name, chain in self.admitted(sorted(paths), exclude):
                for category in chain:
                    if category not in tree:
                        tree[category] = level[category] = (*paths[name], category.name)
        return tree
