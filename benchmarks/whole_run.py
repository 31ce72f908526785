"""Photos to a promoted model on a frozen ResNet-18, beside Keras `fit`."""

import sys
import tempfile
from pathlib import Path

from benchmarks import weights
from benchmarks.photos import DATA
from benchmarks.resnet import SETTINGS, new_store
from benchmarks.timing import header, imagepipeline, row, timed


def main() -> None:
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        run = imagepipeline("run", DATA / "flowers", "--store", new_store(Path(scratch)), *SETTINGS)
    fit = timed(sys.executable, "-m", "benchmarks.keras_fit", weights.exported(*SETTINGS)).result
    row(
        "1,500 flowers",
        f"{run.seconds:.1f} s, accuracy {run.result['metrics']['accuracy']:.3f}",
        "Keras `fit`, 50 epochs (2 timed, then scaled)",
        f"{fit['seconds']:.0f} s, accuracy {fit['accuracy']:.3f}",
        f"{fit['seconds'] / run.seconds:.1f}x as fast",
    )


if __name__ == "__main__":
    main()
