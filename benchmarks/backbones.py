"""The manual's table of backbones: accuracy on three sets, speed in float32 and int8, size and licence.

Accuracy and speed are measured as `compare` measures them, by its own code.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, row
from imagepipeline.artifacts.backbones import backbone_summary
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.comparing.candidates import Candidate
from imagepipeline.comparing.ranking import ranked
from imagepipeline.comparing.timing import scoring_seconds
from imagepipeline.comparing.trials import Runs, Trial
from imagepipeline.model.backbones import backbone_named
from imagepipeline.model.ladder import Rung
from imagepipeline.model.resolve import resolve_model
from imagepipeline.spec import load_job
from imagepipeline_data.storage import Store

ROWS = (
    Rung("resnet18", 160),
    Rung("dinov2-small", 112),
    Rung("resnet50", 160),
    Rung("dinov2-small", 154),
    Rung("dinov2-base", 154),
    Rung("siglip2-base", 224),
)
SETS = ("flowers", "species", "cells")
SAMPLE = 60
"""Of each class of flowers. int8 needs a pass of its own, so it is measured on these."""

Columns = dict[str, list[str]]


def sample() -> Path:
    folder = CACHE / f"flowers-{SAMPLE}"
    for flower in filter(Path.is_dir, (DATA / "flowers").iterdir()):
        (folder / flower.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(flower.iterdir())[:SAMPLE]:
            if not (copy := folder / flower.name / file.name).exists():
                shutil.copy(file, copy)
    return folder


def trials(photos: Path, rungs: Sequence[Rung], store: Store, precision: str = "float32") -> list[Trial]:
    """They have one name, and so the same splits and folds."""
    shared = [f"name=backbones-{photos.name}", "image.resize=crop", f"model.precision={precision}"]
    jobs = (
        load_job(str(photos), [*shared, f"model.backbone={backbone}", f"image.size={size}"])
        for backbone, size in rungs
    )
    candidates = [Candidate((), resolve_model(job, store)) for job in jobs]
    runs = Runs(store, candidates)
    found = [runs.trial(each, None) for each in candidates]
    runs.end()
    return found


def scores(of: Sequence[Trial]) -> list[float]:
    by_candidate = {each.trial.candidate: each.score for each in ranked(of)}
    return [by_candidate[each.candidate] for each in of]


def accuracy(rungs: Sequence[Rung], store: Store) -> Columns:
    return {
        name.title(): [f"{each:.3f}" for each in scores(trials(DATA / name, rungs, store))] for name in SETS
    }


def speed(rungs: Sequence[Rung], store: Store) -> Columns:
    exact, rough = (trials(sample(), rungs, store, precision) for precision in ("float32", "int8"))
    rates = [f"{1000 / each:.3g}" for each in scoring_seconds([each.run for each in (*exact, *rough)])]
    keys = (export_summary(each.run.output("export")).backbone_key for each in exact)
    changes = (after - before for before, after in map(scores, zip(exact, rough, strict=True)))
    return {
        "Pictures a second": rates[: len(rungs)],
        "In int8": rates[len(rungs) :],
        "int8's points": [f"{100 * each:+.1f}" for each in changes],
        "MB": [f"{4e-6 * backbone_summary(store, key).parameters:.0f}" for key in keys],
    }


def rung(text: str) -> Rung:
    backbone, _, size = text.rpartition(":")
    return Rung(backbone, int(size))


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="with a kept store, speed takes about two minutes")
    parser.add_argument("--rows", type=rung, nargs="+", default=ROWS, metavar="BACKBONE:SIZE")
    parser.add_argument("--store", default=CACHE / "backbones-store", help="keeps the features for next time")
    given = parser.parse_args()
    columns: Columns = {
        "Backbone": [f"`{each.backbone}`" for each in given.rows],
        "`image.size`": [str(each.size) for each in given.rows],
    }
    for name in [given.only] if given.only else parts:
        columns |= parts[name](given.rows, Store.at(given.store))
    columns["Licence"] = [
        getattr(backbone_named(each.backbone), "licence", None) or "" for each in given.rows
    ]
    header(*columns)
    for cells in zip(*columns.values(), strict=True):
        row(*cells)


if __name__ == "__main__":
    main()
