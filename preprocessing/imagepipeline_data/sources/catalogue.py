"""Lists any source: its own records, less what the job leaves out, each with its identity."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources import class_names, labels, selection
from imagepipeline_data.sources.blanks import with_blanks_settled
from imagepipeline_data.sources.corrections.relabelling import with_corrections
from imagepipeline_data.sources.folder import list_folder
from imagepipeline_data.sources.groups import check_group_count, with_groups_in_paths
from imagepipeline_data.sources.identities import Identifier
from imagepipeline_data.sources.layouts.containers import list_containers
from imagepipeline_data.sources.listing import SCHEMA, Listing, Request, with_column
from imagepipeline_data.sources.manifest import list_manifest
from imagepipeline_data.sources.masks import without_masks
from imagepipeline_data.sources.settings import FilesSettings, FolderSettings, SourceSettings
from imagepipeline_data.sources.synthetic import list_synthetic


def list_source(settings: SourceSettings, request: Request) -> Listing:
    labelling = request.labelling
    request = replace(
        request, separator=settings.separator, has_pixels=bool(settings.pixels), keep=settings.keep
    )
    selections: list[Listing] = []
    select = before_downloading(settings, request, selections)
    if settings.commons:
        from imagepipeline_data.sources.commons.source import list_commons

        listing = list_commons(settings.commons, request, select)
    else:
        listing = _list_stored(settings, request)
        may_go = settings.exclude or settings.corrections  # These may leave nothing of a doubtful class.
        if request.labelled:
            request.precedent.stop_unless_kept(one for one in listing.doubts if not (may_go and one.classes))
        listing = replace(listing, records=select(listing.records))
        if request.labelled and may_go and any(one.classes for one in listing.doubts):
            left = {*class_names.class_sizes(listing.records, labelling)}
            doubts = tuple(one for one in listing.doubts if not one.classes or left & {*one.classes})
            request.precedent.stop_unless_kept(doubts)
            listing = replace(listing, doubts=doubts)
    identifier = Identifier(settings, request)
    listing = identifier.with_downloads(listing)
    records = labelling.merged(identifier.hashed(listing.records))
    if settings.pixels:
        records = records.sort_by([("uri", "ascending"), ("offset", "ascending")])  # Tables read forwards.
    if request.labelled:
        records = labels.with_test_split(labels.with_blanks_rejected(records))
        check_group_count(labels.renamed(records, settings.rename, labelling), labelling)
    _check_not_empty(records, settings, request)
    [selected] = selections
    return replace(
        listing.then(replace(selected, records=records)),
        corrected=selected.corrected,
        confirmed=selected.confirmed,
        reviewed=selected.reviewed,
        downloaded=listing.downloaded + selected.downloaded,
    )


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
    labels.classes_of(records, setting, labelling)  # It refuses too many.
    if settings.splits == "ignore":
        records = with_column(records, "split", pa.nulls(len(records)))
    # The classes of Commons are the job's own words.
    listing, is_checked = Listing(records), request.labelled and not settings.commons
    if is_checked:
        listing = class_names.with_one_spelling(records, settings.rename, request)
        listing = listing.then(with_blanks_settled(listing.records, settings, request))
    records, repeats = selection.with_unique_keys(listing.records)
    listing = listing.then(Listing(records, tuple(repeats)))
    if request.labelled:
        corrected = with_corrections(records, settings, identifier, numbered, request)
        listing = replace(corrected, notes=(*listing.notes, *corrected.notes)).doubting(*listing.doubts)
    records, excluded = selection.without_excluded(listing.records, settings.exclude, identifier.spelling)
    if settings.exclude:
        listing = replace(listing, corrected=_with_excluded(listing, records))
    listing = listing.then(Listing(records, tuple(excluded)))
    if is_checked:
        listing = _as_meant(listing, settings, request)
    request.precedent.stop_unless_kept(listing.doubts)
    if request.labelled and settings.unlabelled == "skip":
        records, skipped = labels.without_unlabelled(listing.records, "the source")
        listing = listing.then(Listing(records, tuple(skipped)))
    records, share = selection.percentage_of(listing.records, settings.percent, labelling)
    last = Listing(identifier.with_pixels(records), tuple(share), warnings=tuple(identifier.warnings))
    return replace(listing.then(last), downloaded=identifier.downloaded)


def _as_meant(listing: Listing, settings: SourceSettings, request: Request) -> Listing:
    """Puts right what has one right reading, and doubts what has several."""
    listing = listing.then(without_masks(listing.records, request))
    listing = listing.then(class_names.without_non_classes(listing.records, settings.rename, request))
    if (files := settings.folder or settings.manifest) and files.columns.group is None:
        setting = f"source.{settings.kind}.columns.group"
        listing = listing.then(with_groups_in_paths(listing.records, setting, request))
    final = labels.renamed(listing.records, settings.rename, request.labelling)
    return listing.doubting(*class_names.doubts_about_lists(final, request))


def _with_excluded(listing: Listing, kept: pa.Table) -> pa.Table:
    """Adds to the listing's corrections those of its pictures that were not kept."""
    keys = listing.records["key"].filter(pc.invert(pc.is_in(listing.records["key"], kept["key"])))
    others = listing.corrected.filter(pc.invert(pc.is_in(listing.corrected["key"], keys)))
    blanks = pa.nulls(len(keys), pa.string())
    return pa.concat_tables([others, pa.table([keys, blanks, blanks], others.schema.names)])


def _list_stored(settings: SourceSettings, request: Request) -> Listing:
    """The kinds that need a library of their own are imported only when they are used."""
    if settings.folder:
        return list_folder(without_lists(settings.folder, settings), request)
    if settings.manifest:
        return list_manifest(settings.manifest, request)
    if files := settings.table or settings.tfrecords or settings.hdf5:
        return list_containers(files, request, f"source.{settings.kind}")
    if settings.hook:
        from imagepipeline_data.sources.supplied import list_supplied

        return list_supplied(settings.hook, request)
    if settings.reviewed:  # Its pictures all come in as corrections do.
        return Listing(SCHEMA.empty_table())
    assert settings.synthetic
    return list_synthetic(settings.synthetic, request)


def without_lists(folder: FolderSettings, settings: SourceSettings) -> FolderSettings:
    """The job's own lists, if they lie among the pictures, are neither a class nor the folder's labels."""
    start, lists = folder.path.rstrip("/") + "/", (*settings.corrections, *settings.exclude)
    inside = (path.removeprefix(start) for path in lists if path.startswith(start))
    return folder.model_copy(update={"ignore": (*folder.ignore, *inside)})


def no_pictures(settings: SourceSettings, which: str) -> UserError:
    return UserError(
        f"{_title_of(settings)} has no {which}{' outside source.exclude' if settings.exclude else ''}."
    )


def _title_of(settings: SourceSettings) -> str:
    return f"source.{settings.kind}" + (f": {settings.first_path}" if settings.first_path else "")


def _check_not_empty(records: pa.Table, settings: SourceSettings, request: Request) -> None:
    if not len(records) and settings.reviewed:
        raise UserError(
            f'"{request.name}" has no labelled pictures yet: a suggestion counts only once it is confirmed. '
            f"Label a round of `pick` with `imagepipeline review {request.name} FILE`. If you filled in the "
            "file's column `label`, give it as source.corrections."
        )
    if not len(records):
        raise no_pictures(
            settings,
            "labelled pictures" if request.labelled and settings.unlabelled == "skip" else "pictures",
        )
    if request.labelled and not records["error"].null_count:
        key, reason = records["key"][0].as_py(), records["error"][0].as_py()
        if settings.manifest and reason.endswith("does not exist"):
            reason += ". Paths start at the manifest's folder, or at source.manifest.root"
        source, listed = _title_of(settings), counted(len(records), "picture")
        raise UserError(f'{source} has {listed} and none can be used. The first is "{key}": {reason}.')
