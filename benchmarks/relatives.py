"""How many relatives the splits keep together, how many strangers, and what the search costs.

The method was tuned on every other photo of the flowers and the species, with other seeds. This takes the
rest, and a real Roboflow export.
"""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image

from benchmarks import weights
from benchmarks.edits import EDITS
from benchmarks.photos import DATA, distinct_photos
from benchmarks.timing import Command, header, imagepipeline, in_turns, row

WITHOUT = "--set=preprocess.find_relatives=false"


def groups_in(photos: Path, *options: str) -> dict[str, str]:
    """Returns the group of each picture, by its file's stem."""
    with tempfile.TemporaryDirectory() as store:
        result = imagepipeline("run", photos, "--store", store, "--until=preprocess", *options).result
        manifest = pq.read_table(f"{result['dataset']['uri']}/manifest.parquet").to_pylist()
    return {Path(each["key"]).stem: each["duplicate_group"] for each in manifest}


def share_grouped(families: Iterable[Sequence[str]], groups: Mapping[str, str]) -> str:
    pairs = [pair for family in families for pair in itertools.combinations(family, 2)]
    return f"{sum(groups[one] == groups[other] for one, other in pairs) / len(pairs):.1%} of {len(pairs)}"


def tied(stems: Iterable[str], groups: Mapping[str, str]) -> str:
    """Counts the photos that share a group with another. Some are copies in the public sets themselves."""
    sizes = Counter(groups[stem] for stem in stems)
    count = sum(size for size in sizes.values() if size > 1)
    return f"{count} of {sizes.total():,}; at most {max(sizes.values())} in a group"


def roboflow(scratch: Path) -> None:
    """Its names tell the pairs, so the copies that are searched get plain ones."""
    families = defaultdict(list)
    for number, file in enumerate(sorted((DATA / "butterflies").glob("*/*/*.jpg"))):
        (folder := scratch / "butterflies" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{number}.jpg")
        families[file.parent, file.name.partition(".rf.")[0]].append(str(number))
    for name, options in (("", ()), (" at 96 px", ["--set=image.size=96"]), (", no search", [WITHOUT])):
        groups = groups_in(scratch / "butterflies", *options)
        firsts = (family[0] for family in families.values())
        row(f"Butterflies{name}", share_grouped(families.values(), groups), tied(firsts, groups))


def edited(scratch: Path, name: str, mode: str = "RGB") -> None:
    """Half of the photos get one copy each."""
    files, choose, families = sorted((DATA / name).glob("*/*.jpg"))[1::2], random.Random(0), defaultdict(list)
    choose.shuffle(files)
    for number, file in enumerate(files):
        (folder := scratch / f"{name}-{mode}" / file.parent.name).mkdir(parents=True, exist_ok=True)
        (photo := Image.open(file).convert(mode)).save(folder / f"{number}.jpg", quality=92)
        if number < len(files) // 2:
            edit = EDITS[number % len(EDITS)]
            edit(photo, choose).save(folder / f"{number}-copy.jpg", quality=85)
            families[edit.__name__.replace("_", " ")].append((str(number), f"{number}-copy"))
    groups = groups_in(scratch / f"{name}-{mode}")
    title = f"{name.capitalize()}{' in grey' * (mode == 'L')}"
    row(
        title,
        share_grouped(itertools.chain(*families.values()), groups),
        tied(map(str, range(len(files))), groups),
    )
    for kind, pairs in families.items():
        row(f"{title}: {kind}", share_grouped(pairs, groups), "")


def accuracy(scratch: Path) -> None:
    header("Set", "True pairs grouped", "Photos tied to another")
    roboflow(scratch)
    for name, mode in (("flowers", "RGB"), ("species", "RGB"), ("flowers", "L")):
        edited(scratch, name, mode)
    for name in ("flowers", "species", "cells"):
        row(f"{name.capitalize()}, as they are", "", tied(groups := groups_in(DATA / name), groups))


def run(photos: Path, store: Path, *options: str) -> Command:
    return sys.executable, "-m", "imagepipeline", "run", photos, "--store", store, *options


def compared(work: str, photos: Path, stores: Sequence[Path], *options: str) -> float:
    found, plain = in_turns(run(photos, stores[0], *options), run(photos, stores[1], WITHOUT, *options))
    added = found.seconds - plain.seconds
    row(
        work,
        f"{found.seconds:.1f} s",
        f"{plain.seconds:.1f} s",
        f"{added:.1f} s, {added / plain.seconds:.1%}",
    )
    return added


def cost(scratch: Path) -> None:
    header("Work", "With the search", "Without", "It adds")
    stores = [weights.new_store(scratch / name) for name in ("with", "without")]
    compared("The flowers to a promoted model", DATA / "flowers", stores)
    for count in (10_000, 100_000):
        stores = [scratch / f"{name}-{count}" for name in ("with", "without")]
        photos = shutil.copytree(distinct_photos(count, side=64), scratch / str(count), copy_function=_link)
        options = "--until=preprocess", "--set=image.size=64"
        compared(f"Preprocessing {count:,} photos of 64 px", photos, stores, *options)
        shutil.copytree(distinct_photos(1000, side=64, start=count), photos, dirs_exist_ok=True)
        compared("Again with 1,000 more", photos, stores, *options)


def _link(file: str, link: str) -> None:
    Path(link).symlink_to(file)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
        print()


if __name__ == "__main__":
    main()
