"""Gives records their `sha1`, whichever way their source has to get at the bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.keys import key_of
from imagepipeline_data.sources import labels, selection
from imagepipeline_data.sources.hashes import with_hashes
from imagepipeline_data.sources.listing import Listing, Request
from imagepipeline_data.sources.settings import SourceSettings
from imagepipeline_data.sources.table import with_pixels
from imagepipeline_data.storage.layout import HASHES


class Identifier:
    """A record that has been through one of these steps costs no reading or download the next time."""

    def __init__(self, settings: SourceSettings, request: Request) -> None:
        self._settings, self._request, self._store = settings, request, request.store
        self.spelling = selection.spelling_of(settings)
        self.downloaded = 0
        self.warnings: list[str] = []

    def with_pixels(self, records: pa.Table) -> pa.Table:
        pixels = self._settings.pixels
        return with_pixels(records, pixels, self._store, self.spelling) if pixels else records

    def with_downloads(self, listing: Listing) -> Listing:
        if "url" not in listing.records["reader"].unique().to_pylist():
            return listing
        from imagepipeline_data.sources.web.urls import Outages, with_downloads

        return with_downloads(listing, self._settings.web, self._store, Outages(self._request.max_rejected))

    def hashed(self, records: pa.Table) -> pa.Table:
        return with_hashes(records, self._store, HASHES.at(self._store, key_of(self._settings.first_path)))

    def identify(self, records: pa.Table) -> pa.Table:
        """Takes all three steps, and notes what the downloads came to in `downloaded` and `warnings`."""
        if not len(records):
            return records
        listing = self.with_downloads(Listing(self.with_pixels(records)))
        self.downloaded += listing.downloaded
        self.warnings += listing.warnings
        return self.hashed(listing.records)

    def identify_some(self, records: pa.Table, wanted: np.ndarray) -> pa.Table:
        """Returns all the records, in their order."""
        parts = pa.concat_tables([self.identify(records.filter(wanted)), records.filter(~wanted)])
        return parts.take(np.argsort(np.argsort(~wanted, kind="stable")))

    def used(self, records: pa.Table) -> np.ndarray:
        """Returns which of the records the job would use if it had no corrections."""
        settings = self._settings
        kept = selection.without_excluded(records, settings.exclude, self.spelling)[0]
        if settings.unlabelled == "skip":
            kept = labels.without_unlabelled(kept, "the source")[0]
        kept = selection.percentage_of(kept, settings.percent, self._request.labelling)[0]
        return np.asarray(pc.is_in(records["key"], kept["key"]))
