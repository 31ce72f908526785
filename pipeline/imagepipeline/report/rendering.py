"""The one Jinja setup, for every package that has a `templates` folder."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from imagepipeline.artifacts.metrics import interval
from imagepipeline.report.markup import named, table_cell, with_code, without_middle
from imagepipeline_data.errors import counted


@cache
def templates(package: str = __package__, shown: Callable[[str], str] = str) -> Environment:
    """Returns the environment of that package's templates, which escapes values in all but Markdown.

    They may use those of this package, such as page.html. `shown` words a label.
    The environment is kept, since compiling a page takes longer than filling it.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=select_autoescape(disabled_extensions=["md"], default=True),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        percent="{:.1%}".format,
        interval=lambda score: interval(*(environment.getattr(score, end) for end in ("low", "high"))),
        setting=lambda share: f"{100 * share:g}%",
        named=named,
        points=lambda share: f"{100 * share:+z.1f}",
        number="{:,}".format,
        minute=lambda moment: f"{moment:%Y-%m-%d %H:%M}",
        json=partial(json.dumps, ensure_ascii=False),
        with_code=with_code,
        without_middle=without_middle,
        counted=counted,
        table_cell=table_cell,
        shown=shown,
        heading=lambda words: words[0].upper() + words[1:],
    )
    return environment


@dataclass(frozen=True)
class Script:
    tag: Markup
    """The element to put in the page."""
    source: str
    """What lets it run, and no other, as the `script-src` of a Content-Security-Policy."""


@cache
def script(package: str, *names: str) -> Script:
    """Joins page.js and these files, which lie among the package's templates, into one inline module."""
    environment = templates(package)
    assert environment.loader
    text = "".join(environment.loader.get_source(environment, name)[0] for name in ("page.js", *names))
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return Script(Markup(f'<script type="module">{text}</script>'), f"'sha256-{digest}'")
