"""How a job treats the servers that it downloads from, and the `source.web` section."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from imagepipeline_data.settings import PathSetting, Settings


def _web_address(url: str) -> str:
    if not re.fullmatch(r"https?://([^\s/?#@]+@)?([^\s/?#:@]+|\[[\w:]+\])(:\d{1,5})?(/\S*)?", url):
        raise ValueError(f'"{url}" is not a URL. Write it as https://HOST[:PORT]/PATH.')
    return url


Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Url = Annotated[str, AfterValidator(_web_address)]
Patterns = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class DownloadLimits(Settings):
    """The first two hold for each site, over all the runs that share a store."""

    connections: Annotated[int, Field(ge=1, le=64, strict=True)] = 2
    megabits_per_second: Positive = 25
    attempts: Count = 2
    """For a file that fails while its host is well."""
    reply_seconds: Positive = 60
    reply_megabytes: Positive = 50
    patience_seconds: Positive = 60
    """How long to sit out lag, rate limits and outages before leaving the rest to a retry."""


class WebSettings(Settings):
    hosts: Patterns = ("*",)
    """The hosts that pictures may come from, such as `*.example.org`. Redirects are held to them too.

    A host with a loopback, private or link-local address must be here by its name, without a wildcard.
    """
    contact: str | None = None
    """Your e-mail address, for those who run the servers."""
    proxy: Url | None = None
    ca_bundle: PathSetting | None = None
    limits: DownloadLimits = Field(default_factory=DownloadLimits)
