"""What the layouts share whose labels are in a sheet that lies among the pictures."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.labels import without_unlabelled
from imagepipeline_data.sources.layouts.split_folders import splits_among
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Listing, with_column
from imagepipeline_data.sources.manifest import list_manifest
from imagepipeline_data.sources.settings import ManifestSettings
from imagepipeline_data.sources.words import is_part, label_from, split_in


def listed_by(folder: Folder, sheet: str, split: str | None = None, label: str | None = None) -> Listing:
    """The pictures that a sheet in this folder lists. A row's own split comes first, then its folder's."""
    tree, columns = folder.tree, folder.tree.settings.columns
    settings = ManifestSettings(
        path=((folder.location / sheet).uri,),
        root=folder.location.uri if "/" in sheet else None,
        columns=columns.model_copy(update={"label": columns.label or label}),
    )
    listing = list_manifest(settings, tree.request, "source.folder")
    records, notes = listing.records, list[str]()
    if tree.request.labelling.is_exclusive:
        records, notes = without_unlabelled(records, folder.prefix + sheet)
    splits = [split or _split_of(path) for path in paths_below(folder, records)]
    records = with_column(records, "split", pc.coalesce(records["split"], pa.array(splits, pa.string())))
    records = with_column(records, "key", pc.binary_join_element_wise(folder.prefix, records["key"], ""))
    return replace(listing, records=records, notes=(*listing.notes, *notes))


def folders_with(folder: Folder, *names: str) -> dict[Folder, str | None]:
    """This folder if it has a file of one of these names, or else its split folders that do."""
    if {*names} & {*folder.files()}:
        return {folder: None}
    splits = splits_among(folder.folders())
    return {each: split for each, split in splits.items() if {*names} & {*each.files()}}


def left_out(folder: Folder, read: dict[Folder, str | None]) -> list[str]:
    others = [] if folder in read else [each.name for each in folder.folders() if each not in read]
    return [f"Folders without labels were left out: {', '.join(others)}."] if others else []


def paths_below(folder: Folder, records: pa.Table) -> list[str]:
    """Empty for a picture that is missing or lies elsewhere."""
    start = folder.location.uri.rstrip("/") + "/"
    return [uri[len(start) :] if uri and uri.startswith(start) else "" for uri in records["uri"].to_pylist()]


def labels_by_class_folder(folder: Folder, records: pa.Table) -> dict[str, Counter[str]]:
    """Counts the sheet's labels in what would be the class folders without it. Empty if there are none."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for path, label in zip(paths_below(folder, records), records["label"].to_pylist(), strict=True):
        if label and (names := path.split("/")[bool(_split_of(path)) : -1]):
            counts[label_from(names[0])][label] += 1
    return counts if len(counts) > 1 and not all(map(is_part, counts)) else {}


def repeats_the_folders(counts: dict[str, Counter[str]]) -> bool:
    """Whether each class folder has one label of its own, under whatever name."""
    labels = [label for each in counts.values() for label in each]
    return bool(counts) and len(counts) == len(labels) == len({*labels})


def has_class_folders(folder: Folder) -> bool:
    """Returns whether it has several folders of pictures that are no shards, splits or parts."""
    inner = [each for each in folder.folders() if not each.is_archive and each.has_pictures()]
    plain = [
        each
        for each in inner
        if not (split_in(each.name) or is_part(each.name) or re.fullmatch(r"\d{5}", each.name))
    ]
    return len(plain) > 1 or any(map(has_class_folders, inner))


def keeps_folders(folder: Folder, labels: Collection[str], doubts: Iterable[str]) -> bool:
    """Returns whether the model keeps the folders' names as its classes, in place of these labels."""
    tops = [folder.wrapped() or folder, *splits_among(folder.folders())]
    names = {label_from(each.name) for top in tops for each in top.folders()} - {*labels}
    precedent = folder.tree.request.precedent
    return bool(names & {*precedent.classes}) and any(precedent.keeps(Doubt(name, "", ())) for name in doubts)


def _split_of(path: str) -> str | None:
    top, slash, _ = path.partition("/")
    return found[0] if slash and (found := split_in(top)) and not found[1] else None
