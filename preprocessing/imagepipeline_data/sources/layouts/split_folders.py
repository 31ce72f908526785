"""Train, validation and test folders under any usual name, each with a folder for each class."""

from collections import defaultdict

from imagepipeline_data.errors import some_of
from imagepipeline_data.sources.layouts.class_folders import classes_in
from imagepipeline_data.sources.layouts.tree import Folder, NoLayout, to_ignore, two_readings
from imagepipeline_data.sources.listing import Listing, joined
from imagepipeline_data.sources.words import split_in

_ALSO_CLASSES = ("train", "training", "valid", "validate", "dev", "eval")


def read(folder: Folder) -> Listing | None:
    splits = splits_among(folder.folders())
    if not _are_meant(folder, splits):
        return None
    trains = {each: _unwrapped(each, set()) for each, split in splits.items() if split == "train"}
    classes = {label.name for each in trains.values() for label in each.folders()}
    if not classes:
        names = some_of([f'"{each.name}"' for each in splits])
        problem = "no class folders to train on" if trains else "none for training"
        raise NoLayout(
            f"source.folder: {folder} has the split folders {names}, but {problem}. Put the pictures in a "
            f"folder for each class, or give a manifest of their labels. {' '.join(folder.tree.hints)}"
            "\n  If these are classes: source.folder.layout: classes"
        )
    parts = [
        _split(trains.get(each) or _unwrapped(each, classes), split, classes)
        for each, split in splits.items()
    ]
    listing = joined(parts)
    if strays := [each.name for each in folder.folders() if each not in splits]:
        listing = listing.noting(f"Folders beside the split folders were left out: {some_of(strays)}.")
    named = ", ".join(each.name for each in splits)
    return listing.noting(f"Read {folder.title} as split folders ({named}), with a folder for each class.")


def splits_among(folders: list[Folder]) -> dict[Folder, str]:
    """`cars_train` counts beside `cars_test`. `train station` does not count beside `test tube`."""
    families: dict[str, dict[Folder, str]] = defaultdict(dict)
    for folder in folders:
        if found := split_in(folder.name):
            families[found[1]][folder] = found[0]
    plain = families.pop("", {})
    if len({*plain.values()}) > 1:
        return plain
    return next((each for each in families.values() if len({*each.values()}) > 1), plain)


def _are_meant(folder: Folder, splits: dict[Folder, str]) -> bool:
    if not splits or folder.tree.settings.layout == "splits":
        return bool(splits)
    others = [each for each in folder.folders() if each not in splits and each.has_pictures()]
    if len({*splits.values()}) > 1:
        return True
    one, split = next(iter(splits.items()))
    has_classes = len(one.folders()) > 1 and not one.loose_pictures()
    if not others:
        return split == "train"
    if one.name.lower() in _ALSO_CLASSES and (len(others) > 1 or not has_classes):
        return False
    if split == "train" and has_classes and one.name.lower() not in _ALSO_CLASSES:
        return True
    as_split = (
        ("If it holds the class folders", "source.folder.layout: splits")
        if split == "train" and has_classes
        else ("To leave it out", to_ignore(one.prefix[:-1]))
    )
    raise two_readings(
        f'{one} is named like a split, and lies beside "{others[0].name}", which is not.',
        as_split,
        ("If it is a class", "source.folder.layout: classes"),
    )


def _unwrapped(folder: Folder, classes: set[str]) -> Folder:
    """An archive of `train` often unpacks to `train/train`."""
    inner = folder.folders()
    if (
        len(inner) == 1
        and inner[0].name not in classes
        and inner[0].folders()
        and not inner[0].loose_pictures()
    ):
        return _unwrapped(inner[0], classes)
    return folder


def _split(folder: Folder, split: str, classes: set[str]) -> Listing:
    """Keras wants unlabelled pictures in one folder of any name."""
    inner = folder.folders()
    if len(inner) == 1 and inner[0].name not in classes:
        return joined([]).noting(
            f'{inner[0]} was left out as unlabelled: training has no class "{inner[0].name}".'
        )
    return classes_in(folder, split)
