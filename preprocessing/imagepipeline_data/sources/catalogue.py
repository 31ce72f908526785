"""Lists any source: its own records, less what the job leaves out, each with its identity."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources import labels, selection
from imagepipeline_data.sources.corrections.relabelling import with_corrections
from imagepipeline_data.sources.folder import list_folder
from imagepipeline_data.sources.identities import Identifier
from imagepipeline_data.sources.listing import SCHEMA, Listing, Request
from imagepipeline_data.sources.manifest import list_manifest
from imagepipeline_data.sources.settings import FilesSettings, FolderSettings, SourceSettings
from imagepipeline_data.sources.suspicions import suspicions
from imagepipeline_data.sources.synthetic import list_synthetic
from imagepipeline_data.sources.table import list_table


def list_source(settings: SourceSettings, request: Request) -> Listing:
    labelling = request.labelling
    blank = None if settings.unlabelled == "skip" else labelling.none
    request = replace(request, blank=blank, separator=settings.separator, has_pixels=bool(settings.pixels))
    selections: list[Listing] = []
    select = before_downloading(settings, request, selections)
    if settings.commons:
        from imagepipeline_data.sources.commons.source import list_commons

        listing = list_commons(settings.commons, request, select)
    else:
        listing = _list_stored(settings, request)
        listing = replace(listing, records=select(listing.records))
    identifier = Identifier(settings, request)
    listing = identifier.with_downloads(listing)
    records = labelling.merged(identifier.hashed(listing.records))
    if settings.pixels:
        records = records.sort_by([("uri", "ascending"), ("offset", "ascending")])  # Tables read forwards.
    if request.labelled:
        records = labels.with_test_split(labels.with_blanks_rejected(records))
        if not settings.commons:
            final = labels.renamed(records, settings.rename, labelling)
            classes = labels.classes_of(final, f"source.{settings.kind}", labelling)
            doubts = suspicions(records, classes, labelling, is_folder=bool(settings.folder))
            listing = listing.warning_of(*doubts)
    _check_not_empty(records, settings, request)
    [selected] = selections
    listing = replace(
        listing,
        notes=(*listing.notes, *selected.notes),
        corrected=selected.corrected,
        confirmed=selected.confirmed,
        reviewed=selected.reviewed,
    )
    downloaded = listing.downloaded + selected.downloaded
    return replace(listing.warning_of(*selected.warnings), records=records, downloaded=downloaded)


def before_downloading(
    settings: SourceSettings, request: Request, selections: list[Listing] | None = None
) -> Callable[[pa.Table], pa.Table]:
    """What is done to records before their files are fetched or hashed, so that no unused one is.

    Each call adds to `selections` a listing without records, which tells what was done.
    """

    def select(records: pa.Table) -> pa.Table:
        selected = _selected(records, settings, request)
        if selections is not None:
            selections.append(replace(selected, records=SCHEMA.empty_table()))
        return selected.records

    return select


def _selected(records: pa.Table, settings: SourceSettings, request: Request) -> Listing:
    setting, where = f"source.{settings.kind}", getattr(settings, settings.kind)
    identifier = Identifier(settings, request)
    labelling, numbered = request.labelling, dict[str, str]()
    if not labelling.is_exclusive:
        # A picture's records are gathered first, or a correction would reach only one of its labels.
        records = labels.separated(records, settings.separator) if settings.separator else records
        records = labelling.merged(identifier.hashed(records))
    if request.labelled and isinstance(where, FilesSettings) and where.classes:
        numbered = labels.class_names(records, where, setting, labelling)
        records = labels.renamed(records, numbered, labelling)
    lookalikes = labels.lookalike_notes(labels.classes_of(records, setting, labelling))
    records, repeats = selection.with_unique_keys(records)
    listing = Listing(records)
    if request.labelled:
        listing = with_corrections(records, settings, identifier, numbered, request)
    records, excluded = selection.without_excluded(listing.records, settings.exclude, identifier.spelling)
    corrected = _with_excluded(listing, records) if settings.exclude else listing.corrected
    skipped: list[str] = []
    if request.labelled and settings.unlabelled == "skip":
        records, skipped = labels.without_unlabelled(records, "the source")
    records = labels.with_blanks_as(records, request.blank)
    records, share = selection.percentage_of(records, settings.percent, labelling)
    records = identifier.with_pixels(records)
    notes = (*lookalikes, *repeats, *listing.notes, *excluded, *skipped, *share)
    listing = listing.warning_of(*identifier.warnings)
    return replace(
        listing, records=records, notes=notes, corrected=corrected, downloaded=identifier.downloaded
    )


def _with_excluded(listing: Listing, kept: pa.Table) -> pa.Table:
    """Adds to the listing's corrections those of its pictures that were not kept."""
    keys = listing.records["key"].filter(pc.invert(pc.is_in(listing.records["key"], kept["key"])))
    others = listing.corrected.filter(pc.invert(pc.is_in(listing.corrected["key"], keys)))
    blanks = pa.nulls(len(keys), pa.string())
    return pa.concat_tables([others, pa.table([keys, blanks, blanks], others.schema.names)])


def _list_stored(settings: SourceSettings, request: Request) -> Listing:
    """The kinds that need a library of their own are imported only when they are used."""
    if settings.folder:
        return list_folder(_without_rounds(settings.folder, settings.corrections), request)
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
    if settings.hook and request.load_hook:
        from imagepipeline_data.sources.supplied import list_supplied

        return list_supplied(request.load_hook(settings.hook), settings.hook, request)
    assert settings.synthetic
    return list_synthetic(settings.synthetic, request)


def _without_rounds(folder: FolderSettings, corrections: Sequence[str]) -> FolderSettings:
    """Corrections that are kept among the pictures are neither a class nor the folder's list of labels."""
    start = folder.path.rstrip("/") + "/"
    inside = (path.removeprefix(start) for path in corrections if path.startswith(start))
    return folder.model_copy(update={"ignore": (*folder.ignore, *inside)})


def _check_not_empty(records: pa.Table, settings: SourceSettings, request: Request) -> None:
    source = f"source.{settings.kind}" + (f": {settings.first_path}" if settings.first_path else "")
    if not len(records):
        which = "labelled pictures" if request.labelled and settings.unlabelled == "skip" else "pictures"
        raise UserError(f"{source} has no {which}{' outside source.exclude' if settings.exclude else ''}.")
    if request.labelled and not records["error"].null_count:
        key, reason = records["key"][0].as_py(), records["error"][0].as_py()
        if settings.manifest and reason.endswith("does not exist"):
            reason += ". Paths start at the manifest's folder, or at source.manifest.root"
        listed = counted(len(records), "picture")
        raise UserError(f'{source} has {listed} and none can be used. The first is "{key}": {reason}.')
