"""The one Jinja setup, for every package that has a `templates` folder."""

import json
from collections.abc import Callable
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from imagepipeline.report.markup import table_cell, with_code, without_middle
from imagepipeline_data.errors import counted


@cache
def templates(package: str = "imagepipeline.report", shown: Callable[[str], str] = str) -> Environment:
    """Returns the environment of that package's templates, which escapes values in all but Markdown.

    `shown` words a label. The environment is kept, since compiling a page takes longer than filling it.
    """
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=select_autoescape(disabled_extensions=["md"], default=True),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        percent=lambda share, digits=1: f"{share:.{digits}%}",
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
