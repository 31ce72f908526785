"""Lists any source: its own records, less what the job leaves out, each with its identity."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources import labels, selection
from imagepipeline_data.sources.folder import list_folder
from imagepipeline_data.sources.hashes import with_hashes
from imagepipeline_data.sources.listing import Listing, Request
from imagepipeline_data.sources.manifest import list_manifest
from imagepipeline_data.sources.settings import FilesSettings, SourceSettings
from imagepipeline_data.sources.suspicions import suspicions
from imagepipeline_data.sources.synthetic import list_synthetic
from imagepipeline_data.sources.table import list_table, with_pixels
from imagepipeline_data.storage.layout import HASHES


def list_source(settings: SourceSettings, request: Request) -> Listing:
    notes: list[str] = []
    select = before_downloading(settings, request, notes)
    if settings.commons:
        from imagepipeline_data.sources.commons.source import list_commons

        listing = list_commons(settings.commons, request, select)
        records = listing.records
    else:
        listing = _list_stored(settings, request)
        listing = replace(listing, records=select(listing.records))
        if "url" in listing.records["reader"].unique().to_pylist():
            from imagepipeline_data.sources.web.urls import with_downloads

            listing = with_downloads(listing, settings.web, request.store)
        hashes = HASHES.at(request.store, key_of(settings.first_path))
        records = with_hashes(listing.records, request.store, hashes)
    if settings.pixels:
        records = records.sort_by([("uri", "ascending"), ("offset", "ascending")])  # Tables read forwards.
    if request.labelled:
        records = labels.with_test_split(labels.with_blanks_rejected(records))
        if not settings.commons:
            classes = labels.classes_of(labels.renamed(records, settings.rename), f"source.{settings.kind}")
            listing = listing.warning_of(*suspicions(records, classes, is_folder=bool(settings.folder)))
    _check_not_empty(records, settings, request)
    return replace(listing, records=records, notes=(*listing.notes, *notes))


def before_downloading(
    settings: SourceSettings, request: Request, notes: list[str] | None = None
) -> Callable[[pa.Table], pa.Table]:
    """What is done to records before their files are fetched or hashed, so that no unused one is."""
    setting, where = f"source.{settings.kind}", getattr(settings, settings.kind)
    spelling = selection.plain_titles if settings.commons else selection.plain_keys

    def select(records: pa.Table) -> pa.Table:
        if request.labelled and isinstance(where, FilesSettings) and where.classes:
            records = labels.with_class_names(records, where, setting)
        lookalikes = labels.lookalike_notes(labels.classes_of(records, setting))
        records, repeats = selection.with_unique_keys(records)
        records, excluded = selection.without_excluded(records, settings.exclude, spelling)
        records, share = selection.percentage_of(records, settings.percent)
        if notes is not None:
            notes.extend([*lookalikes, *repeats, *excluded, *share])
        return with_pixels(records, settings.pixels, request.store, spelling) if settings.pixels else records

    return select


def _list_stored(settings: SourceSettings, request: Request) -> Listing:
    """The kinds that need a library of their own are imported only when they are used."""
    if settings.folder:
        return list_folder(settings.folder, request)
    if settings.manifest:
        return list_manifest(settings.manifest, request)
    if settings.table:
        return list_table(settings.table, request)
    if settings.tfrecords:
        from imagepipeline_data.sources.tfrecords import list_tfrecords

        return list_tfrecords(settings.tfrecords, request)
    if settings.hdf5:
        from imagepipeline_data.sources.hdf5 import list_hdf5

        return list_hdf5(settings.hdf5, request)
    assert settings.synthetic
    return list_synthetic(settings.synthetic, request)


def _check_not_empty(records: pa.Table, settings: SourceSettings, request: Request) -> None:
    source = f"source.{settings.kind}" + (f": {settings.first_path}" if settings.first_path else "")
    if not len(records):
        raise UserError(f"{source} has no pictures{' outside source.exclude' if settings.exclude else ''}.")
    if request.labelled and not records["error"].null_count:
        key, reason = records["key"][0].as_py(), records["error"][0].as_py()
        if settings.manifest and reason.endswith("does not exist"):
            reason += ". Paths start at the manifest's folder, or at source.manifest.root"
        raise UserError(
            f'{source} has {len(records)} pictures and none can be used. The first is "{key}": {reason}.'
        )
