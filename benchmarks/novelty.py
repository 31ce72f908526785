"""How well novelty and drift notice foreign pictures, with the default backbone."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import imagepipeline
from benchmarks.clothes import FASHION_MNIST, clothes
from benchmarks.head import turned_digits
from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, row
from imagepipeline.artifacts.novelty import NOVEL
from imagepipeline.artifacts.registry import Registry
from imagepipeline.inference.drift import Tally
from imagepipeline.inference.releases import Release
from imagepipeline.inference.score import score_source
from imagepipeline.spec import load_job
from imagepipeline_data.storage import Location, Store

STORE = CACHE / "head-store"
BATCH, BATCHES = 500, 200


def halves(folder: Path, without: str | None = None) -> tuple[Path, Path]:
    """Three fifths to make a model from, and the rest as its familiar traffic."""
    known, traffic = (CACHE / f"{folder.name}-{part}-{without or 'all'}" for part in ("known", "traffic"))
    for label in (each for each in folder.iterdir() if each.is_dir() and each.name != without):
        for number, file in enumerate(sorted(label.iterdir())):
            (target := (known if number % 5 < 3 else traffic) / label.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file.name)
    return known, traffic


def novelties(model: Path, folder: Path) -> np.ndarray:
    store, out = Store.at(STORE), CACHE / "novelty.parquet"
    score_source(
        Release.of(Registry(store, model.name).version()),
        load_job(str(folder)),
        store,
        Location.parse(str(out)),
    )
    return pq.read_table(out)["novelty"].drop_null().to_numpy()


def drift_rate(model: Path, familiar: np.ndarray, foreign: np.ndarray, share: float) -> float:
    """Batches are drawn with replacement."""
    random, strangers = np.random.default_rng(0), round(share * BATCH)
    validated = Registry(Store.at(STORE), model.name).version().classifier.novelty().counts.sum()

    def drifts() -> bool:
        tally = Tally(validated)
        tally.add(np.append(random.choice(familiar, BATCH - strangers), random.choice(foreign, strangers)))
        return tally.has_drifted

    return float(np.mean([drifts() for _ in range(BATCHES)]))


def measure(title: str, known: Path, traffic: Path, others: Path) -> None:
    imagepipeline.run(known, store=STORE)
    familiar, foreign = novelties(known, traffic), novelties(known, others)
    area = roc_auc_score(np.repeat([0, 1], [len(familiar), len(foreign)]), np.append(familiar, foreign))
    shares = [(each.round(3) > NOVEL).mean() for each in (familiar, foreign)]
    drifts = [drift_rate(known, familiar, foreign, share) for share in (0, 0.1)]
    row(title, *(f"{each:.1%}" for each in shares), f"{area:.3f}", *(f"{each:.1%}" for each in drifts))


def main() -> None:
    flowers, fashion = DATA / "flowers", clothes(FASHION_MNIST, CACHE / "clothes")
    header(
        "Model and foreign pictures", "False alarms", "Caught", "AUROC", "Drift, familiar", "A tenth foreign"
    )
    measure("Flowers; Fashion-MNIST", *halves(flowers), fashion)
    measure("Flowers; 12 large wallpapers", *halves(flowers), DATA / "large")
    measure("Fashion-MNIST; flowers", *halves(fashion), flowers)
    measure("Fashion-MNIST; digits", *halves(fashion), turned_digits() / "3")
    for label in ("sunflowers", "tulips"):
        measure(f"Four flowers; {label}", *halves(flowers, label), flowers / label)


if __name__ == "__main__":
    main()
