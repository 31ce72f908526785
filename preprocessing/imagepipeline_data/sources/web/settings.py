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
    """What one site is asked to bear."""

    connections: Annotated[int, Field(ge=1, le=64, strict=True)] = 2
    """How many downloads run at once, over all the runs that share a store."""
    megabits_per_second: Positive = 25
    """The most bandwidth, over all the runs that share a store."""
    attempts: Count = 2
    """How often to try a file that fails while its host is well."""
    reply_seconds: Positive = 60
    """The longest that one reply may take."""
    reply_megabytes: Positive = 50
    """The largest that one reply may be."""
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
    """A web proxy."""
    ca_bundle: PathSetting | None = None
    """A PEM file of the certificate authorities to trust."""
    limits: DownloadLimits = Field(default_factory=DownloadLimits)
    """What each site is asked to bear."""
