"""Lists any source."""

from dataclasses import replace

from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.folder import list_folder
from imagepipeline_data.sources.hashes import with_hashes
from imagepipeline_data.sources.listing import Listing, Request
from imagepipeline_data.sources.settings import SourceSettings


def list_source(settings: SourceSettings, request: Request) -> Listing:
    assert settings.folder
    listing = list_folder(settings.folder, request)
    hashes = request.store / f"cache/hashes/{key_of(settings.folder.path)}"
    return replace(listing, records=with_hashes(listing.records, request.store, hashes))
