"""A folder or an archive of pictures, in whichever layout it has."""

from collections.abc import Callable
from dataclasses import replace

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.layouts import (
    class_folders,
    containers,
    hugging_face,
    label_sheet,
    roboflow,
    split_folders,
)
from imagepipeline_data.sources.layouts.split_lists import with_listed_splits
from imagepipeline_data.sources.layouts.tree import Folder, Tree
from imagepipeline_data.sources.listing import Listing, Request, table_of
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.storage import Location

_LAYOUTS: dict[str, Callable[[Folder], Listing | None]] = {  # The most particular first.
    "roboflow": roboflow.read,
    "hugging_face": hugging_face.read,
    "label_sheet": label_sheet.read,
    "containers": containers.read,
    "splits": split_folders.read,
    "classes": class_folders.read,
}


def list_folder(settings: FolderSettings, request: Request) -> Listing:
    tree = Tree(_root_of(settings), settings, request)
    top = Folder(tree)
    listing = (
        _labelled(top) if request.labelled else containers.read(top) or Listing(table_of(top.pictures()))
    )
    if kinds := ", ".join(f"{count} {kind}" for kind, count in tree.others.most_common(5)):
        listing = replace(
            listing, notes=(*listing.notes, f"Files that are not pictures were passed over: {kinds}.")
        )
    return listing.warning_of(*tree.warnings)


def _root_of(settings: FolderSettings) -> Location:
    root = Location.parse(settings.path)
    entry = root.stat()
    if entry and entry.is_folder:
        return root
    if entry and root.is_archive and not entry.is_special:
        return root.inside
    problem = "does not exist" if entry is None else "is a file"
    raise UserError(f"source.folder: {root} {problem}. Give a folder, or a zip or tar file, of pictures.")


def _labelled(folder: Folder) -> Listing:
    chosen = folder.tree.settings.layout
    for name in [chosen] if chosen else _LAYOUTS:
        if (name == "classes" or chosen) and (inner := folder.wrapped()):
            listing = None if name == "classes" else _LAYOUTS[name](folder)
            return listing or with_listed_splits(_labelled(inner), folder, inner)
        if listing := _LAYOUTS[name](folder):
            return listing
    if chosen:
        raise UserError(f'source.folder.layout: {folder} does not have the layout "{chosen}". Leave it out.')
    raise UserError(
        f"source.folder: {folder} has no class folders. Put each class's pictures in a folder named after "
        f"it, or list the pictures and their labels in a manifest. {' '.join(folder.tree.hints)}".strip()
    )
