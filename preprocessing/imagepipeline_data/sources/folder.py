"""A folder or an archive of pictures, in whichever layout it has."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.sources.columns import ROLES, column_among, named_roles
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.layouts import (
    class_folders,
    containers,
    hugging_face,
    label_sheet,
    roboflow,
    sidecars,
    split_folders,
)
from imagepipeline_data.sources.layouts.other_files import with_other_files
from imagepipeline_data.sources.layouts.split_lists import with_listed_splits
from imagepipeline_data.sources.layouts.tree import Folder, NoLayout, Tree
from imagepipeline_data.sources.listing import Listing, Request, table_of
from imagepipeline_data.sources.settings import FolderSettings
from imagepipeline_data.sources.words import names_a_picture
from imagepipeline_data.storage import Location

_LAYOUTS: dict[str, Callable[[Folder], Listing | None]] = {  # The most particular first.
    "roboflow": roboflow.read,
    "hugging_face": hugging_face.read,
    "label_sheet": label_sheet.read,
    "sidecars": sidecars.read,
    "containers": containers.read,
    "splits": split_folders.read,
    "classes": class_folders.read,
}
_ILLUSTRATIONS = 10  # A folder of archives may have so many pictures for its README.
_NO_CLASS = "/"
_ENCODINGS = {
    "gbk": "Chinese",
    "big5": "Taiwanese",
    "cp932": "Japanese",
    "cp949": "Korean",
    "cp866": "Russian",
    "cp850": "Western European",
}


def list_folder(settings: FolderSettings, request: Request) -> Listing:
    top = open_folder(settings, request)
    listing = (
        _accounted(top) if request.labelled else containers.read(top) or Listing(table_of(top.pictures()))
    )
    top.tree.forget()  # It refers to itself, so its names would stay until the collector found it.
    return replace(listing, notes=(*listing.notes, *top.tree.notes()))


def open_folder(settings: FolderSettings, request: Request) -> Folder:
    top = Folder(Tree(root := _root_of(settings), settings, request))
    return Folder(Tree(root, settings, request, opens_archives=True)) if _has_only_archives(top) else top


def _has_only_archives(top: Folder) -> bool:
    """Beside other pictures, an archive is likely a copy of them."""
    spare = _ILLUSTRATIONS if top.tree.request.labelled else 0
    if top.loose_pictures() > spare or any(each.has_pictures() for each in top.folders()):
        return False
    files = [name for _, contents in top.tree.walk() for name in contents.others]
    has_tables = any(name.lower().endswith(".parquet") and not name.startswith("metadata") for name in files)
    return not has_tables and any((top.location / name).is_archive for name in files)


def _accounted(top: Folder) -> Listing:
    tree = top.tree
    try:
        layout, listing = _labelled(top)
    except NoLayout as error:  # One of the other files may have the labels, or be why none were found.
        unlabelled = Listing(table_of(top.pictures(_NO_CLASS)))
        listing = with_other_files(unlabelled, tree, "classes")
        if listing.records["label"].unique().to_pylist() in ([], [_NO_CLASS]):
            raise UserError("\n".join([str(error), *map(str, listing.doubts)])) from None
        return listing.doubting(*_doubts_about_names(tree))
    listing = with_other_files(listing, tree, layout).doubting(*_doubts_about_names(tree))
    if layout in ("classes", "splits"):
        listing = listing.doubting(*_doubts_about_columns(tree))
    pictures = sum(len(contents.pictures) for _, contents in tree.walk())
    if layout in ("label_sheet", "hugging_face") and pictures > len(listing.records):
        note = f"The folder has {pictures:,} pictures, of which {len(listing.records):,} have labels."
        return replace(listing, notes=(*listing.notes, note))
    return listing


def _doubts_about_columns(tree: Tree) -> Iterator[Doubt]:
    """Class folders need no table, so nothing else would notice a column that none has."""
    for role in sorted(named_roles(ROLES, tree.settings.columns)):
        if not column_among([*tree.columns], [name := getattr(tree.settings.columns, role)]):
            problem = (
                f'No table of these pictures has the column "{name}". {did_you_mean(name, tree.columns)}'
            )
            yield Doubt(
                f"no column:{name}", problem.strip(), [("Correct or remove", f"source.folder.columns.{role}")]
            )


def _doubts_about_names(tree: Tree) -> Iterator[Doubt]:
    """A zip from Windows has its names in the code page of whoever made it, and does not say which."""
    for prefix, top in tree.archives.items():
        names = [name for path, name in top.undecoded_names().items() if names_a_picture(path)]
        if not names:
            continue
        guess, ways = next(path for path in top.undecoded_names() if names_a_picture(path))[1:], []
        for encoding, language in _ENCODINGS.items():
            with suppress(UnicodeError):
                [first, *_] = [name.decode(encoding) for name in names[:1000]]
                ways.append((f'If that is {language}, "{first}"', f"source.folder.encoding: {encoding}"))
        expected = tree.settings.encoding or "UTF-8"
        problem = f'Names in {prefix[:-1] or "the archive"} are not {expected}, and come out as "{guess}".'
        yield Doubt("encoding", problem, ways)


def _root_of(settings: FolderSettings) -> Location:
    root = Location.parse(settings.path)
    entry = root.stat()
    if entry and entry.is_folder:
        return root
    if entry and root.is_archive and not entry.is_special:
        return root.inside(settings.encoding)
    problem = "does not exist" if entry is None else "is a file"
    raise UserError(f"source.folder: {root} {problem}. Give a folder, or a zip or tar file, of pictures.")


def _labelled(folder: Folder) -> tuple[str, Listing]:
    """Returns the layout that fits, and its listing."""
    chosen = folder.tree.settings.layout
    for name in [chosen] if chosen else _LAYOUTS:
        if (name == "classes" or chosen) and (inner := folder.wrapped()):
            if name != "classes" and (listing := _LAYOUTS[name](folder)):
                return name, listing
            layout, listing = _labelled(inner)
            return layout, with_listed_splits(listing, folder, inner)
        if listing := _LAYOUTS[name](folder):
            return name, listing
    if chosen:
        raise UserError(f'source.folder.layout: {folder} does not have the layout "{chosen}". Leave it out.')
    raise NoLayout(
        f"source.folder: {folder} has no class folders. Put each class's pictures in a folder named after "
        f"it, or list the pictures and their labels in a manifest. {' '.join(folder.tree.hints)}".strip()
    )
