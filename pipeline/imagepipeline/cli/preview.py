"""`imagepipeline preview`: a look at a Commons source before anything is downloaded."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

from imagepipeline.cli.options import JobArgument, JsonOption, SetOption, StoreOption, print_json
from imagepipeline.cli.tables import print_table
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store

_OVERLAPS_SHOWN = 20


def preview(
    job: JobArgument, overrides: SetOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Show the classes of a Commons job, their overlaps and the download time. Downloads no picture."""
    result = _preview(job, overrides or (), Store.at(store))
    if as_json:
        print_json(result)
    else:
        _show(result)


def _preview(reference: str, overrides: Sequence[str], store: Store) -> dict[str, Any]:
    from imagepipeline.added_classes import with_added_classes
    from imagepipeline.artifacts.registry import Registry
    from imagepipeline.spec.load import load_job
    from imagepipeline_data.sources.catalogue import before_downloading
    from imagepipeline_data.sources.commons.preview import preview_commons
    from imagepipeline_data.sources.labelling import labelling_of
    from imagepipeline_data.sources.listing import Request

    job = load_job(reference, overrides)
    current = Registry(store, job.name).current()
    job = with_added_classes(job, current.job if current else None)
    if job.source.commons is None:
        raise UserError(
            f"{reference} has no source.commons, and so nothing to download. "
            "To see what another source holds, use `run --until preprocess`."
        )
    request = Request(store, job.name, max(job.image.shape[:2]), labelling=labelling_of(job.task))
    return preview_commons(job.source.commons, request, before_downloading(job.source, request))


def _show(result: dict[str, Any]) -> None:
    classes = result["classes"]
    tables: dict[tuple[str, ...], list[Sequence[str | int]]] = {
        ("Class", "Pictures", "Categories", "Remarks"): [
            (one["class"], one["pictures"], one["categories"], _remarks(one)) for one in classes
        ],
        ("Class", "Largest subcategories", "Depth", "Pictures"): [
            (one["class"], below["category"], below["depth"], below["pictures"])
            for one in classes
            for below in one["largest_subcategories"]
        ],
        ("Overlap", "Files"): [
            (" and ".join(one["classes"]), one["files"]) for one in result["overlaps"][:_OVERLAPS_SHOWN]
        ],
    }
    for headers, rows in tables.items():
        if rows:
            print_table(headers, rows)
            print()
    for note in result["notes"]:
        print(note)
    download = result["download"]
    print(
        f"To download: {download['pictures']:,} pictures, roughly {decimal(download['bytes'])} "
        f"in {timedelta(seconds=download['seconds'])}."
    )


def _remarks(one: dict[str, Any]) -> str:
    if one["random"]:
        return "random"
    left_out = [f"{count:,} {reason}" for reason, count in one["left_out"].items()]
    return ", ".join(["waits"] * one["waits"] + left_out)
