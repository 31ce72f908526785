"""The `source.commons` section of a job."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from imagepipeline_data.errors import UserError
from imagepipeline_data.settings import PathSetting, Settings
from imagepipeline_data.sources.commons.titles import (
    category_name,
    file_reference,
    names_a_page,
    without_category_prefix,
)
from imagepipeline_data.sources.web.settings import Count, DownloadLimits, Positive, Url
from imagepipeline_data.sources.words import label_from


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


CategoryName = Annotated[str, AfterValidator(category_name)]
ClassName = Annotated[str, Field(pattern=r"\S"), AfterValidator(label_from)]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(without_category_prefix)], ...], BeforeValidator(_as_list)
]
Depth = Annotated[int, Field(ge=0, le=20, strict=True)]


class ClassSettings(Settings):
    categories: Annotated[tuple[CategoryName, ...], BeforeValidator(_as_list)] = ()
    """The categories whose files belong to the class."""
    files: Annotated[
        tuple[Annotated[int | str, AfterValidator(file_reference)], ...], BeforeValidator(_as_list)
    ] = ()
    """Single files, by title, URL or page id."""
    random: Count | None = None
    """This many random files from outside the other classes."""
    depth: Depth | None = None
    """The class's own `depth`, in place of the source's."""
    exclude: Patterns = ()
    """More to leave out, on top of the source's `exclude`."""
    cap: Count | None = None
    """The class's own `cap`, in place of the source's."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"categories": value} if isinstance(value, str | int | list | tuple) else value

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.categories or self.files) == bool(self.random):
            raise ValueError("give a class `categories` or `files`, or else `random` alone")
        return self


class ParentSettings(Settings):
    category: CategoryName
    """The category's name."""
    min_pictures: Count = 20
    """A subcategory with fewer waits until it has grown."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"category": value} if isinstance(value, str | int) else value


class Limits(DownloadLimits):
    """The defaults for requests, rests, connections and bandwidth are Wikimedia's."""

    requests_per_minute: Positive = 200
    """The most requests to the API, which go one at a time."""
    rest_seconds: Annotated[float, Field(ge=0)] = 5
    """The pause after a request that the API took over a second to serve."""
    patience_seconds: Positive = 600
    """How long to sit out lag, rate limits and outages before leaving the rest to a retry."""
    categories: Count = 10_000
    """The job is refused as soon as its walk meets more categories."""
    files: Count = 2_000_000
    """The job is refused before listing if its categories hold more files, whatever the cap."""


class CommonsSettings(Settings):
    contact: str
    """Your e-mail address or user page. Wikimedia asks for it in every request."""
    classes: dict[ClassName, ClassSettings] = Field(default_factory=dict)
    """What each class holds, by its name. A bare list is its categories."""
    added_classes: dict[ClassName, ClassSettings] = Field(default_factory=dict)
    """Classes that stay with the model once a version that has them is promoted."""
    parent: ParentSettings | None = None
    """A category whose subcategories are the classes."""
    manifest: PathSetting | None = None
    """A table of file titles or page ids, with labels."""

    depth: Depth = 0
    """How many levels of subcategories count towards a class."""
    exclude: Patterns = ()
    """Subcategories not to enter, such as `* in art`, and files to leave out, such as `File:*.svg`."""
    hidden: bool = False
    """Whether to enter hidden subcategories, which mostly serve maintenance. A named one is always used."""
    cap: Count | None = None
    """The most pictures in a class."""
    licences: Patterns = ()
    """The licences to accept, such as `CC0` or `CC BY *`. Without any, all are."""
    overlap: Literal["drop", "nearest", "first"] = "drop"
    """A file in two classes is left out, or goes to the one with the shorter path, or to the first."""

    api: Url = "https://commons.wikimedia.org/w/api.php"
    """The URL of the wiki's `api.php`."""
    headers: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")],
        Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")],
    ] = Field(default_factory=dict)
    """HTTP headers for the API, and not for the hosts of the pictures. They are kept as secrets."""
    proxy: Url | None = None
    """A web proxy. The default is HTTPS_PROXY."""
    ca_bundle: PathSetting | None = None
    """A PEM file of the certificate authorities to trust."""
    limits: Limits = Field(default_factory=Limits)
    """What the wiki is asked to bear. The rates and connections are Wikimedia's own limits."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, dict) and not value.get("contact") and value.keys() <= cls.model_fields.keys():
            raise ValueError(
                "`contact` is missing. Wikimedia asks who runs a job: give your e-mail address or user page."
            )
        return value

    @field_validator("contact")
    @classmethod
    def _can_be_reached(cls, contact: str) -> str:
        if not re.search(r"\S@\S|https?://\S|User:\S", contact):
            raise ValueError(
                f'"{contact}" is not a way to contact you. Give an e-mail address, a URL or User:NAME.'
            )
        return " ".join(contact.split())

    @field_validator("classes", "added_classes", mode="before")
    @classmethod
    def _name_classes_after_categories(cls, value: Any) -> Any:
        if isinstance(value := _as_list(value), list | tuple):
            if not all(isinstance(category, str | int) for category in value):
                raise ValueError("give a list of categories, or `name: [categories]` lines without dashes")
            return {category_name(str(category)): category for category in value}
        return value

    @model_validator(mode="after")
    def _has_classes(self) -> Self:
        if not (self.parent or self.manifest or any(not one.random for one in self.classes.values())):
            raise ValueError("name some categories in `classes`, or give a `parent` or a `manifest`")
        return self

    @property
    def standing_additions(self) -> dict[str, ClassSettings]:
        """The added classes that share neither a name nor a category with one of the job's own."""
        taken = {name.casefold() for one in self.classes.values() for name in one.categories}
        return {
            name: added
            for name, added in self.added_classes.items()
            if name not in self.classes and taken.isdisjoint(map(str.casefold, added.categories))
        }


def classes_from_text(text: str) -> dict[str, Any]:
    """`classes` from a form. A line is a category, `class: Category | Category` or `class: random N`."""
    classes: dict[str, Any] = {}
    for line in filter(None, map(str.strip, text.splitlines())):
        name, _, rest = map(str.strip, ("", "", line) if names_a_page(line) else line.partition(":"))
        if not rest:
            name, rest = "", line
        if name and (random := re.fullmatch(r"random ([0-9]+)", rest)):
            addition: Any = {"random": int(random[1])}
        else:
            try:
                addition = [category_name(part) for part in re.split(r"\|(?![^\[]*\]\])", rest)]
            except ValueError as error:
                raise UserError(str(error)) from None
            name = name or addition[0]
        if name not in classes:
            classes[name] = addition
        elif isinstance(classes[name], list) and isinstance(addition, list):
            classes[name] = list(dict.fromkeys(classes[name] + addition))
        else:
            raise UserError(f'The class "{name}" is random, so it cannot have a second line.')
    return classes
