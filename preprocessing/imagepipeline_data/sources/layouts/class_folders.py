"""A folder for each class."""

import re
from collections import Counter
from collections.abc import Iterator

from imagepipeline_data.errors import UserError, counted, some_of
from imagepipeline_data.sources.class_names import class_sizes, evidence, to_keep
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.groups import is_named_like_a_group
from imagepipeline_data.sources.labelling import ONE_LABEL
from imagepipeline_data.sources.layouts.tree import Folder, to_ignore
from imagepipeline_data.sources.listing import Listing, Record, table_of
from imagepipeline_data.sources.words import holds_annotations, is_part, label_from, split_of_path

_OF_FILES = re.compile(
    r"images|imgs|jpegimages|thumbnails|thumbs|backups?|new folder.*|untitled folder.*|outputs?",
    re.IGNORECASE,
)


def read(folder: Folder) -> Listing | None:
    return (
        classes_in(folder).noting(f"Read {folder.title} as a folder for each class.")
        if not all(each.holds_only_annotations() for each in folder.folders())
        else None
    )


def classes_in(folder: Folder, split: str | None = None) -> Listing:
    classes, nests = [each for each in folder.folders() if not each.holds_only_annotations()], []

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
    if split not in (None, "train") or not classes:
        return listing
    return listing.doubting(*_doubts(classes, nests, class_sizes(listing.records, ONE_LABEL)))


def _doubts(classes: list[Folder], nests: list[Folder], sizes: Counter[str]) -> Iterator[Doubt]:
    """Asks about folders that are how the files are kept, and not what they show."""
    tree, names = classes[0].tree, [label_from(each.name) for each in classes]
    is_settled = tree.settings.layout == "classes" or all(map(tree.request.is_as_meant, names))
    listed = some_of([f'"{name}"' for name in names])
    in_a_split = split_of_path(classes[0].prefix[:-1].rpartition("/")[0])
    as_classes = to_keep(names) if in_a_split else ("If that is meant", "source.folder.layout: classes")
    deeper = next((each for each in nests if _may_hold_classes(each)), None)
    if deeper and len(nests) == len(classes) and not is_settled:
        inner = deeper.folders()[0].title
        problem = f'The classes would be {listed}, which hold only other folders, such as "{inner}".'
        ways = [as_classes, ("If those are the classes", "move them up, or list the pictures in a manifest")]
        yield Doubt("nested folders", problem, ways, names)
    if len(classes) > 1 and all(map(is_part, names)):
        if not is_settled:
            problem = f"The classes would be {listed}, which sound like parts of one collection."
            yield Doubt(
                "parts", problem, [as_classes, ("If a file has the labels", "give it as the source")], names
            )
        return
    for each, name in zip(classes, names, strict=True):
        if len(classes) > 1 and _is_no_class(name, names) and not tree.request.is_as_meant(name):
            ways = [("To leave it out", to_ignore(each.name)), to_keep([name])]
            problem = f'The folder "{name}" does not sound like a class.'
            yield Doubt(f"class:{name}", problem, ways, evidence([name], sizes))


def _may_hold_classes(folder: Folder) -> bool:
    """Folders such as `patient12`, or `images` beside `masks`, are how one class's pictures are kept."""
    names = [each.name for each in folder.folders()]
    plain = (is_named_like_a_group(name) or is_part(name) or holds_annotations(name) for name in names)
    return len(names) > 1 and not all(plain)


def _is_no_class(name: str, names: list[str]) -> bool:
    """`masks` is a class beside `no masks`, and `photos` is one beside `drawings`."""
    if is_part(name) and name[-1].isdigit():
        return True
    is_odd = holds_annotations(name) or _OF_FILES.fullmatch(name)
    return bool(is_odd) and not any(name.lower() in other.lower() for other in names if other != name)
