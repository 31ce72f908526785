"""A folder for each class."""

from collections.abc import Iterator

from imagepipeline_data.errors import UserError, counted, some_of
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Listing, Record, table_of
from imagepipeline_data.sources.words import is_part, label_from


def read(folder: Folder) -> Listing | None:
    return (
        classes_in(folder).noting(f"Read {folder.title} as a folder for each class.")
        if folder.folders()
        else None
    )


def classes_in(folder: Folder, split: str | None = None) -> Listing:
    classes, nests = folder.folders(), []

    def records() -> Iterator[Record]:
        for each in classes:
            pictures = each.pictures(label_from(each.name), split)
            if not each.loose_pictures():
                nests.append(each)
            if first := next(pictures, None):
                yield first
                yield from pictures
            elif split in (None, "train"):
                raise UserError(
                    f'source.folder: the class "{each.name}" is empty. Add pictures to {each}, or remove '
                    "that folder, or name it in source.folder.ignore."
                )

    listing = Listing(table_of(records()))
    if loose := folder.loose_pictures():
        listing = listing.noting(f"Left out {counted(loose, 'file')} with no class folder in {folder}.")
    if split not in (None, "train") or folder.tree.settings.layout == "classes":
        return listing
    names = some_of([f'"{each.name}"' for each in classes])
    if len(nests) == len(classes) and (deeper := [each for each in nests if len(each.folders()) > 1]):
        inner = deeper[0].folders()[0]
        return listing.warning_of(
            f'The classes are {names}, but those folders hold only other folders, such as "{inner.prefix}". '
            "If those are the classes, move them up or list them in a manifest. "
            "If all is well, set source.folder.layout: classes."
        )
    if all(is_part(each.name) for each in classes):
        return listing.warning_of(
            f"The classes are {names}, which sound like parts of one collection. If the labels are in a "
            "file, give that as the source. If all is well, set source.folder.layout: classes."
        )
    return listing
