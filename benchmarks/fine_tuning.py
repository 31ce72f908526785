"""Fine-tuning's pictures per second, beside the same step on tensors in memory and beside Keras `fit`."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from benchmarks.photos import small_photos
from benchmarks.timing import around, header, row
from imagepipeline.artifacts.runs import Run
from imagepipeline.model.network import load_network
from imagepipeline.spec import load_job
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline.training.batches import Batch, ReplicaBatch
from imagepipeline.training.freezing import choose_layers
from imagepipeline.training.step import Learner, Replicated
from imagepipeline_data.storage import Store

BATCH = 32
RATE = 1e-5
PEER_STEPS = 10


def unfrozen(run: Run) -> keras.Model:
    network = load_network(run.output("export"))
    choose_layers(network, run.job.train)
    return network


def ours(run: Run) -> float:
    """The speed of the train stage's second epoch, as the first pays for tracing."""
    return run_stage(run, "train").summary["training"]["phases"][-1]["pictures_per_second"]


def in_memory(run: Run) -> Callable[[], float]:
    engine = Replicated(Learner(unfrozen(run), run.job, hooked=False, scale_loss=False), None)
    pixels = keras.random.uniform((BATCH, *run.job.image.shape), 0, 255)
    labels, weights = np.arange(BATCH, dtype="int32") % 2, np.full(BATCH, 1 / BATCH, "float32")
    batch = Batch(
        0, [np.arange(BATCH)], [ReplicaBatch(pixels, labels, weights, np.zeros((BATCH, 2), "int64"))]
    )

    def train(count: int) -> float:
        started = time.monotonic()
        list(engine.train(itertools.repeat(batch, count), lambda step: RATE, lambda: False))
        return count * BATCH / (time.monotonic() - started)

    train(2)
    return lambda: train(PEER_STEPS)


def keras_fit(run: Run, photos: Path) -> Callable[[], float]:
    network = unfrozen(run)
    network.compile(
        keras.optimizers.AdamW(RATE), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    pictures = keras.utils.image_dataset_from_directory(
        photos, batch_size=BATCH, image_size=run.job.image.shape[:2], crop_to_aspect_ratio=True, verbose=False
    )

    def fit(count: int) -> float:
        started = time.monotonic()
        network.fit(pictures.take(count), verbose=0)
        return count * BATCH / (time.monotonic() - started)

    fit(2)
    return lambda: fit(PEER_STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=600)
    parser.add_argument("--model", default="model.backbone=resnet18", help="as for --set")
    parser.add_argument("--size", type=int, default=160)
    options = parser.parse_args()
    photos = small_photos(options.photos)
    tuning = f"train.fine_tune={{epochs: 2, batch_size: {BATCH}, learning_rate: {RATE}}}"
    job = load_job(str(photos), [options.model, f"image.size={options.size}", "train.epochs=1", tuning])
    with tempfile.TemporaryDirectory() as store:
        run, _ = ingest(job, Store.at(store))
        run_stage(run, "preprocess")
        run_stage(run, "export")
        step_speed, fit_speed = in_memory(run), keras_fit(run, photos)
        fitted, (stepped, speed) = around(fit_speed, lambda: around(step_speed, lambda: ours(run)))
    peers = {
        "the same step on tensors in memory": stepped,
        "Keras `fit` with `image_dataset_from_directory`": fitted,
    }
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    for name, theirs in peers.items():
        row("Fine-tuning", f"{speed:.1f}/s", name, f"{theirs:.1f}/s", f"{speed / theirs:.0%} of its speed")


if __name__ == "__main__":
    main()
