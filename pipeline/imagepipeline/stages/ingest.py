"""Ingest: lists the source, and freezes the run with its settings and its date."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial

import pyarrow as pa

from imagepipeline.added_classes import with_added_classes
from imagepipeline.artifacts import layout
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.jobs import require_safe_secrets
from imagepipeline.artifacts.old_formats import forget_misread_pictures, upgrade
from imagepipeline.artifacts.pins import downloads_pinned
from imagepipeline.artifacts.registry import Registry, usable_references
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.renames import refuse_misspelt_classes
from imagepipeline.gate.reviewed import decisions_for
from imagepipeline.hooks import code_files, forget_code, load_hook
from imagepipeline.launch.hostmap import with_host_map
from imagepipeline.model.backbones import refuse_unknown_preset
from imagepipeline.model.resolve import resolve_model
from imagepipeline.spec import Job
from imagepipeline.stages import timed_stage
from imagepipeline.stages.recipes import CHOICES, choices_in, settle_recipe
from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.catalogue import list_source
from imagepipeline_data.sources.doubts import KEPT_READINGS, Precedent
from imagepipeline_data.sources.labelling import ONE_LABEL, Labelling, labelling_of
from imagepipeline_data.sources.labels import classes_of, renamed
from imagepipeline_data.sources.listing import SCHEMA, Listing, Request
from imagepipeline_data.sources.settings import SourceSettings
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.journal import MirroredJournal
from imagepipeline_data.storage.layout import LEDGERS

log = logging.getLogger(__name__)


def ingest(
    job: Job, store: Store, as_of: datetime | None = None, labelled: bool = True, grouped: bool = False
) -> tuple[Run, StageResult]:
    """Starts a new run each time. One that only scores is not `labelled`, and needs only its source."""
    job = placed(job, store)
    with store.remembering(), timed_stage("ingest") as seconds:
        if labelled:
            _list_ahead(store, job.name)
        with downloads_pinned(store):
            run, result = _ingest(job, store, as_of, labelled, grouped, {})
    run.record("ingest", result := replace(result, seconds=seconds))
    return run, result


def start_unlisted(job: Job, store: Store) -> Run:
    """Starts a run without a list of pictures, for a source that is scored a partition at a time."""
    upgrade(store)
    return Run.freeze(store, job, datetime.now(UTC), Listing(SCHEMA.empty_table()))


def request_of(job: Job, store: Store, *, labelled: bool) -> Request:
    """Returns what the job itself asks of a source."""
    forget_code(job)
    return Request(
        store,
        job.name,
        job.image.longer_side,
        labelled=labelled,
        range=job.image.range,
        load_hook=partial(load_hook, job, "source.hook"),
        labelling=labelling_of(job.task) if labelled else ONE_LABEL,
        max_rejected=job.preprocess.max_rejected,
    )


def placed(job: Job, store: Store) -> Job:
    """Returns the job as this host runs it, or refuses the store. Call it before any work."""
    job = with_host_map(job)
    if job.cluster.launcher == "yarn":
        from imagepipeline.launch.yarn.placement import require_shared_store

        require_shared_store(job.cluster, store)
    require_safe_secrets(job, store)
    return job


def _list_ahead(store: Store, name: str) -> None:
    layout.VERSIONS.at(store, name).list_ahead()
    for kind in (layout.HISTORIES, layout.REVIEWS, LEDGERS):
        MirroredJournal(store, kind.at(store, name)).list_ahead()


def _ingest(
    job: Job, store: Store, as_of: datetime | None, labelled: bool, grouped: bool, choices: Json
) -> tuple[Run, StageResult]:
    now = datetime.now(UTC)
    asked = as_of.replace(tzinfo=as_of.tzinfo or UTC) if as_of else None
    as_of = asked if _can_look_back(job) else None
    upgraded, versions = upgrade(store), []
    if labelled:
        versions = usable_references(job, store)
        if versions and job.source.commons:
            job = with_added_classes(job, versions[-1].job)
        refuse_unknown_preset(job.model)
        job = resolve_model(job, store)
        if versions:
            choices = (
                choices_in(versions[-1].facts.details, versions[-1].classifier.recipe, job.image) | choices
            )
        code_files(job)  # A missing file stops the run now, not in a container.
    # The versions that this run is held against get its new pictures too, and may want them larger.
    recipes = [job.image, *(version.classifier.recipe for version in versions)]
    request = replace(
        request_of(job, store, labelled=labelled),
        min_side=max(recipe.longer_side for recipe in recipes),
        as_of=as_of,
        range=job.image.range or choices.get("range"),
        grouped=grouped,
        precedent=(precedent := _precedent(versions[-1]) if versions else Precedent()),
    )
    labelling, reviewed = request.labelling, decisions_for(job, store) if labelled else None
    listing = _listed(job.source, replace(request, reviewed=reviewed))
    if labelled:
        refuse_misspelt_classes(
            job, classes_of(listing.records, "source", labelling), Registry(store, job.name)
        )
        listing = replace(listing, records=renamed(listing.records, job.source.rename, labelling))
        job.promote.check_against(classes := _two_or_more_classes(listing.records, labelling), job.test_sets)
        job.check_descriptions({*classes, *job.source.classes, *job.source.rename, *job.promote.retired})
        former = {old: new for old, new in job.source.rename.items() if old not in classes}
        for name, source in job.test_sets.items():
            own = precedent.of_test_set(name, [*classes, *former])
            extra = _listed(source, replace(request, name=f"{job.name}/{name}", precedent=own))
            records = renamed(renamed(extra.records, source.rename, labelling), former, labelling)
            listing = _with_test_set(listing, name, replace(extra, records=records))
        recipes[0], listing = settle_recipe(job, store, listing, choices)
        if recipes[0].range != request.range and "hdf5" in listing.records["reader"].unique().to_pylist():
            # Arrays are scaled as they are listed, so a range that was measured on them takes a second pass.
            return _ingest(job, store, asked, labelled, grouped, listing.details[CHOICES])
        job = job.model_copy(update={"image": recipes[0]})
    if asked and not as_of:
        note = f"This source cannot look back to {asked:%Y-%m-%d}, so the run takes it as it is today."
        listing = replace(listing, notes=(*listing.notes, note))
    for note in listing.notes:
        log.info("%s", note)
    for warning in listing.warnings:
        log.warning("%s", warning)
    if upgraded.has_format_1_pictures:
        retry_after_repair(store, partial(forget_misread_pictures, store, listing.records, recipes))
    run = Run.freeze(store, job, min(as_of or now, now), listing)
    run.pin_downloads(listing.records)
    log.info("Found %s", counted(len(listing.records), "picture"))
    log.debug("The run is %s", run.folder)
    summary = {"name": job.name, "as_of": run.as_of.isoformat(), "folds": job.train.folds or 0}
    return run, StageResult(run.folder, summary, Work(downloaded=listing.downloaded))


def _precedent(version: Version) -> Precedent:
    return Precedent(
        version.facts.details.get(KEPT_READINGS),
        {*version.classifier.classes, *version.job.source.rename},
        lru_cache(lambda: version.manifest(["key"])["key"].to_pylist()),
    )


def _listed(source: SourceSettings, request: Request) -> Listing:
    """Lists a source. A doubt that has not stopped it is one that the model keeps, and the verdict tells."""
    listing = list_source(source, request)
    kept = sorted({*map(request.precedent.name_of, listing.doubts)})
    warnings = (request.precedent.addressed(doubt).as_kept() for doubt in listing.doubts)
    listing = listing.warning_of(*dict.fromkeys(warnings))
    return replace(listing, details=listing.details | {KEPT_READINGS: kept})


def _can_look_back(job: Job) -> bool:
    """Only Commons knows when it gained each picture."""
    return job.source.commons is not None


def _two_or_more_classes(records: pa.Table, labelling: Labelling) -> list[str]:
    labels = classes_of(records, "source", labelling)
    if len(labels) < 2:
        found = f'only one class, "{labels[0]}"' if labels else "no labelled pictures"
        raise UserError(
            f"source has {found}. A classifier needs at least two classes: add the pictures of another."
        )
    return labels


def _with_test_set(listing: Listing, name: str, extra: Listing) -> Listing:
    column = SCHEMA.get_field_index("test_set")
    records = extra.records.set_column(column, "test_set", pa.repeat(name, len(extra.records)))
    return replace(
        listing,
        records=pa.concat_tables([listing.records, records]),
        notes=(*listing.notes, *extra.notes),
        warnings=(*listing.warnings, *extra.warnings),
        details=listing.details
        | {KEPT_READINGS: listing.details[KEPT_READINGS] + extra.details[KEPT_READINGS]},
        downloaded=listing.downloaded + extra.downloaded,
    )
