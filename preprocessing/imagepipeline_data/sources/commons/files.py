"""What the wiki knows about a file, and where to get a thumbnail that is large enough."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from markupsafe import Markup

from imagepipeline_data.sources.commons.api import Api, Json, Refusal, joined

WIDTHS = (20, 40, 60, 120, 250, 330, 500, 960, 1280, 1920, 3840)
"""The only widths that Wikimedia serves."""
_ENLARGEMENT = 1.25  # A thumbnail may be enlarged this much to spare an original, which Wikimedia rations.
_CREDITS = ("LicenseShortName", "LicenseUrl", "Artist", "DeletionReason")


class File(NamedTuple):
    page_id: int
    title: str
    sha1: str
    """Of the original, whichever thumbnail is fetched."""
    media_type: str
    width: int
    height: int
    page: str
    licence: str | None
    author: str | None
    nominated_for_deletion: bool

    @property
    def is_picture(self) -> bool:
        """Goes by the file's media type, since a sound has a thumbnail too: an icon."""
        return self.media_type in ("BITMAP", "DRAWING")

    def width_for(self, min_side: int) -> int:
        """The smallest width on offer that gives the shorter side so many pixels, or all that it has."""
        needed = math.ceil(min_side * max(1, self.width / max(1, self.height)))
        if self.media_type == "BITMAP":  # A drawing can be rendered at any size.
            needed = min(needed, self.width)
        fitting = (width for width in WIDTHS if width * self._stretch(width) >= needed)
        return next(fitting, WIDTHS[-1])

    def _stretch(self, width: int) -> float:
        """From the file's own width on, the wiki gives the original. So the step below counts for more."""
        is_last = width == max((step for step in WIDTHS if step < self.width), default=0)
        return _ENLARGEMENT if is_last and self.media_type == "BITMAP" else 1

    def largest_side(self, width: int) -> int | None:
        """The shorter side of a thumbnail of this width. None if no other thumbnail has more detail."""
        serves = width * self._stretch(width)
        if width == WIDTHS[-1] or (self.media_type == "BITMAP" and serves >= self.width):
            return None
        return math.ceil(serves / max(1, self.width / max(1, self.height)))


class Thumbnail(NamedTuple):
    file: File
    url: str | None = None
    error: str | None = None

    @property
    def is_original(self) -> bool:
        return "/thumb" not in urlsplit(self.url or "").path


def describe(api: Api, page_ids: Sequence[int]) -> dict[int, File | None]:
    """One batch of files. None stands for a page that is gone or has no file."""
    pages, _ = api.pages(
        pageids=joined(page_ids),
        prop="imageinfo",
        iiprop="sha1|size|mediatype|url|extmetadata",
        iiextmetadatafilter=joined(_CREDITS),
        iiextmetadatalanguage="en",
    )
    files = {page["pageid"]: _file(page, info) for page in pages if (info := _latest_version(page))}
    return {page_id: files.get(page_id) for page_id in page_ids}


def thumbnails(api: Api, files: Sequence[File], width: int) -> Iterator[Thumbnail]:
    """Addresses for one batch of files."""
    try:
        page_ids = joined(file.page_id for file in files)
        pages, _ = api.pages(pageids=page_ids, prop="imageinfo", iiprop="sha1|url", iiurlwidth=width)
    except Refusal as refusal:
        if refusal.code != "urlparamnormal":
            raise
        if len(files) == 1:
            yield Thumbnail(files[0], error="no thumbnail: the file has an impossible size")
        else:  # One file has spoilt the batch.
            yield from thumbnails(api, files[: len(files) // 2], width)
            yield from thumbnails(api, files[len(files) // 2 :], width)
        return
    versions = {page["pageid"]: _latest_version(page) for page in pages}
    for file in files:
        info = versions.get(file.page_id) or {}
        if info.get("sha1") != file.sha1:  # These bytes must not be cached under the old identity.
            yield Thumbnail(file, error="replaced or removed since it was listed")
        elif "thumburl" in info:
            yield Thumbnail(file, urljoin(api.url, info["thumburl"]))
        else:
            yield Thumbnail(file, error=f"no thumbnail: {_text(info.get('thumberror', 'none was offered'))}")


def _latest_version(page: Json) -> Json | None:
    info = page.get("imageinfo", [{}])[0]
    return info if info.get("sha1") else None


def _file(page: Json, info: Json) -> File:
    # PHP writes an empty mapping as a list.
    credits = {name: _text(entry["value"]) for name, entry in (info.get("extmetadata") or {}).items()}
    return File(
        page_id=page["pageid"],
        title=page["title"],
        sha1=info["sha1"],
        media_type=info["mediatype"],
        width=info["width"],
        height=info["height"],
        page=info["descriptionurl"],
        licence=credits.get("LicenseShortName") or credits.get("LicenseUrl") or None,
        author=credits.get("Artist") or None,
        nominated_for_deletion="DeletionReason" in credits,
    )


def _text(html: Any) -> str:
    return Markup(html).striptags()
