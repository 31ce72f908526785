"""Lists a Commons source, and downloads what the store lacks."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.classes import Candidates
from imagepipeline_data.sources.commons.downloads import Downloads
from imagepipeline_data.sources.commons.files import File
from imagepipeline_data.sources.commons.selection import Chosen, Survey, files_of, overlap_rule, survey
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.listing import Listing, Record, Request, records_of, table_of

Select = Callable[[pa.Table], pa.Table]
"""Drops the records that the job leaves out, and gives an address to those whose bytes the user has."""

log = logging.getLogger(__name__)


def list_commons(settings: CommonsSettings, request: Request, select: Select | None = None) -> Listing:
    found = survey(settings, request)
    if request.labelled:
        _refuse_empty_classes(found, request)
    classes = [chosen for chosen in found.classes if not (chosen.waits and request.labelled)]
    records, misses = records_and_misses(classes, request.labelling, select)
    return replace(
        _downloaded(records, misses, settings, request),
        notes=tuple(notes_of(found, settings, request)),
        details={"commons": {"classes": [facts_of(chosen) for chosen in found.classes]}},
    )


def commons_records(settings: CommonsSettings, request: Request, at_once: int) -> Iterator[Record]:
    """Lists a source that needs no labels. It holds every page id, but only `at_once` files' descriptions.

    A record has its file's description in `member`, until `with_thumbnails`.
    """
    found, labelling = survey(settings, request, defer=True), request.labelling
    for one in found.classes:
        for file in files_of(one, settings, request, at_once):
            yield _record_of(one.candidates, file, labelling)._replace(member=json.dumps(file))
    yield from _rejects(found.classes, labelling)
    for note in notes_of(found, settings, request):
        log.info("%s", note)


def with_thumbnails(records: pa.Table, settings: CommonsSettings, request: Request) -> Listing:
    described = records.filter(pc.field("uri").is_null())["member"].drop_null().to_pylist()
    return _downloaded(records, [File(*json.loads(each)) for each in described], settings, request)


def records_and_misses(
    classes: list[Chosen], labelling: Labelling, select: Select | None
) -> tuple[pa.Table, list[File]]:
    """A record for each picture, and the files that must come from the wiki or from the download cache."""
    records = table_of(_records(classes, labelling))
    if select:
        records = select(records)
    files = {file.title: file for chosen in classes for file in chosen.files}
    rows = zip(records["key"].to_pylist(), records["uri"].to_pylist(), strict=True)
    return records, [files[key] for key, uri in rows if uri is None and key in files]


def facts_of(chosen: Chosen) -> dict[str, Any]:
    one = chosen.candidates
    return {
        "class": one.name,
        "pictures": len(chosen.files),
        "categories": len(one.tree),
        "random": bool(one.random),
        "waits": chosen.waits,
        "left_out": dict(chosen.left_out + Counter(chosen.rejected.values())),
    }


def notes_of(found: Survey, settings: CommonsSettings, request: Request) -> Iterator[str]:
    yield from found.notes
    if request.as_of:
        yield (
            f"As of {request.as_of:%Y-%m-%d %H:%M %Z} means today's members that had been added by then. "
            "Commons does not say what was removed or replaced since."
        )
    if not request.labelled:
        return
    if waiting := _waiting(found):
        yield f"Waiting for more pictures: {waiting}."
    if shared := found.overlaps.total():
        rule = overlap_rule(settings, request)
        fate = "which get each label" if rule == "keep" else f"settled by `overlap: {rule}`"
        yield f"Files in more than one class: {shared}, {fate}."
    for chosen in found.classes:
        name, wanted = chosen.candidates.name, chosen.candidates.random
        if wanted and name not in settings.classes | settings.added_classes:
            yield f'One class alone needs a second, so "{name}" holds random files from outside it.'
        if wanted and len(chosen.files) < wanted:
            yield f'The random class "{name}" has {len(chosen.files)} of {wanted}: no more were found.'
    if left_out := sum((one.left_out for one in found.classes if not one.candidates.random), Counter[str]()):
        yield f"Left out: {_by_reason(left_out)}."


def _waiting(found: Survey) -> str:
    return ", ".join(f'"{one.candidates.name}" ({len(one.files)})' for one in found.classes if one.waits)


def _refuse_empty_classes(found: Survey, request: Request) -> None:
    if _waiting(found) and sum(not chosen.waits for chosen in found.classes) < 2:
        fix = "Take a later date." if request.as_of else "Raise `depth`, or lower `parent.min_pictures`."
        raise UserError(
            f"source.commons has fewer than two classes while these wait: {_waiting(found)}. {fix}"
        )
    for chosen in found.classes:
        if not chosen.files and not chosen.waits:
            reasons = _by_reason(Counter(facts_of(chosen)["left_out"])) or "no file was found"
            raise UserError(
                f'source.commons: the class "{chosen.candidates.name}" has no pictures ({reasons}). '
                "Give it other categories or files, or loosen `licences`, `exclude` or `overlap`."
            )


def _by_reason(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in counts.most_common())


def _label_of(one: Candidates, labelling: Labelling) -> str | None:
    """Where a picture may have no label, random files are such pictures."""
    if one.name not in (None, labelling.none) and list(labelling.choices(str(one.name)).present) != [
        one.name
    ]:
        raise UserError(
            f'source.commons: "{one.name}" cannot be one of several labels, since it holds a ; or starts '
            "with a ?. Give its categories another name under `classes`."
        )
    return (one.random and labelling.none) or one.name


def _records(classes: list[Chosen], labelling: Labelling) -> Iterator[Record]:
    for chosen in classes:
        for file in sorted([*chosen.files, *chosen.shared]):
            yield _record_of(chosen.candidates, file, labelling)
    yield from _rejects(classes, labelling)


def _record_of(one: Candidates, file: File, labelling: Labelling) -> Record:
    path = one.members.get(file.page_id)
    return Record(
        key=file.title,
        label=_label_of(one, labelling),
        sha1=file.sha1,
        page=file.page,
        licence=file.licence,
        author=file.author,
        category_path=list(path) if path else None,
        depth=len(path) - 1 if path else None,
    )


def _rejects(classes: list[Chosen], labelling: Labelling) -> Iterable[Record]:
    return {
        key: Record(key, _label_of(chosen.candidates, labelling), error=reason)
        for chosen in classes
        for key, reason in chosen.rejected.items()
    }.values()


def _downloaded(records: pa.Table, files: list[File], settings: CommonsSettings, request: Request) -> Listing:
    downloads = Downloads(request.store, settings, files, request.min_side)
    downloads.complete()
    placed = table_of(_placed(record, downloads) for record in records_of(records))
    return Listing(placed, downloaded=downloads.count)


def _placed(record: Record, downloads: Downloads) -> Record:
    if record.uri or record.sha1 is None:
        return record
    if place := downloads.places.get(record.sha1):
        side = str(place.largest_side) if place.largest_side else None
        return record._replace(
            reader="span", uri=place.uri, offset=place.offset, length=place.length, member=side
        )
    return record._replace(member=None, error=downloads.errors[record.sha1])
