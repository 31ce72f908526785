"""Trains tiny models through the real stages, and reads back what they published."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.spec import parse_job
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline.training.checkpoints import Checkpoints
from imagepipeline.training.plan import training_keys
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import read_json
from tests.support.tiny import ONE_WORKER, SIZE, write_photos

HOOKS = Path(__file__).with_name("training_hooks.py")
QUICK = {"epochs": 2, "batch_size": 16, "learning_rate": 0.02, "keep": "last", "tensorboard": False}
SOLVED = {
    "model": {"factory": "training_hooks:under_our_head"},
    "train": {"tensorboard": False},
    "code": [str(HOOKS)],
}
"""The sections of a job whose head is solved for."""


def named_weights(model):
    return {"/".join(weight.path.split("/")[-2:]): weight.numpy() for weight in model.weights}


def checkpoints_of(run, phase):
    return Checkpoints(run.store, run.store / f"checkpoints/{training_keys(run).output()}/{phase}")


@dataclass(frozen=True)
class Trained:
    run: Run
    outcome: StageResult

    @classmethod
    def of(cls, run):
        return cls(run, run_stage(run, "train"))

    @property
    def summary(self):
        return self.outcome.summary["training"]

    @property
    def phase(self):
        return self.summary["phases"][-1]

    @property
    def history(self):
        return read_json(self.outcome.output / "history.json")

    @property
    def classifier(self):
        return Classifier.open(self.outcome.output)

    @property
    def dataset(self):
        return Dataset.open(self.run.output("preprocess"))

    def curve(self, name):
        return [epoch[name] for epoch in self.history["epochs"]]

    def model(self):
        from imagepipeline.model.network import load_model

        return load_model(Classifier.open(self.outcome.output))

    def changed(self):
        """The names of the weights that differ from the exported ones."""
        from imagepipeline.model.network import load_network

        before, after = named_weights(load_network(self.run.output("export"))), named_weights(self.model())
        return {name for name in before if not np.array_equal(before[name], after[name])}

    def distance_to(self, other):
        pairs = zip(self.model().get_weights(), other.model().get_weights(), strict=True)
        return max(np.abs(mine - theirs).max() for mine, theirs in pairs)


class Workshop:
    """One store for many tests, which then share the decoding, the exports and any training they repeat."""

    def __init__(self, folder, **sections):
        self.folder, self.store, self._sections = folder, Store.at(folder / "store"), sections
        self.photos = write_photos(folder / "photos", numbers=range(40))

    def prepare(self, model="frozen", *, job=None, store=None, **train):
        """A run that is ready to train."""
        document = {
            "name": "tiny",
            "source": {"folder": str(self.photos)},
            "image": {"size": SIZE},
            "preprocess": ONE_WORKER,
            "model": {"factory": f"training_hooks:{model}"},
            "train": QUICK | train,
            "code": [str(HOOKS)],
        }
        run, _ = ingest(parse_job(document | self._sections | (job or {})), store or self.store)
        run_stage(run, "preprocess")
        run_stage(run, "export")
        return run

    def train(self, model="frozen", **settings):
        return Trained.of(self.prepare(model, **settings))
