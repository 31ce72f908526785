"""A store with every kind of file that a local job makes, and all that a user then does with it."""

import functools
import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.model.network import shared_model
from imagepipeline.review.desk import Desk
from imagepipeline.training.checkpoints import Checkpoints
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from tests.support import s3, stores, tiny
from tests.support.damage import command
from tests.support.promoters import evaluated
from tests.support.reviewing import decide


class Refused(Exception):
    """A command ended with an error message."""


@dataclass
class User:
    """Each use returns its answer, in a form that does not depend on the time or on where the store is."""

    inputs: Path
    folder: Path
    store: Location

    def ask(self, *arguments):
        shared_model.cache_clear()  # As in a new process.
        where = () if arguments[0] == "stage" else ("--store", self.store)
        ended = command(*arguments, *where, "--json")
        if ended.code:
            raise Refused(ended.stderr)
        return json.loads(ended.stdout.replace(str(self.store), "STORE"))

    def show(self):
        return self.ask("models", "list", "tiny"), self.ask("models", "show", "tiny")

    def using(self):
        return self.ask("models", "using", "red/000.jpg")

    def predict(self):
        return self.ask("predict", "tiny", self.inputs / "uploads")

    def export(self):
        """A graph's names differ from one export to the next, so the model counts by its answers."""
        target = self.folder / "exported"
        self.ask("models", "export", "tiny", target, "--forms=onnx", "--with-records")
        records = [file for file in target.iterdir() if file.suffix in (".csv", ".html", ".parquet")]
        digests = {file.name: hashlib.sha1(file.read_bytes()).hexdigest() for file in records}
        names = sorted(file.name for file in target.iterdir())
        return names, digests, self.ask("predict", target, self.inputs / "uploads")

    def roll_back(self):
        return self.ask("models", "rollback", "tiny"), self.predict()

    def score(self):
        self.ask("score", "tiny", self.inputs / "uploads", "--out", out := self.folder / "out.parquet")
        return [{**row, "score": round(row["score"], 4)} for row in pq.read_table(out).to_pylist()]

    def review(self):
        try:
            desk = Desk(Store(self.store), "tiny")
            overview = desk.overview()
            return overview, [desk.file(item["sha1"]) for item in overview["items"]]
        except UserError as error:
            raise Refused(error) from None

    def collect(self):
        self.ask("gc", "--older-than", 0)
        kept = sorted(path.name for path in stores.glob(self.store, "registry/tiny/versions/*"))
        return kept, self.predict()

    def run_unchanged(self):
        return self._outcome(self.ask("run", self.inputs / "tiny.yaml", "--set", "train.epochs=7"), "tiny")

    def retrain(self):
        return self._outcome(self.ask("run", self.inputs / "tiny.yaml", "--set", "train.epochs=9"), "tiny")

    def resume_training(self):
        [run] = stores.glob(self.store, "runs/whole/*")
        self.ask("stage", "train", run)
        return Classifier.open(Run.open(str(run)).output("train")).weights

    def resume_promotion(self):
        [run] = stores.glob(self.store, "runs/waiting/*")
        return self._outcome(self.ask("stage", "promote", run), "waiting")

    def _outcome(self, result, name):
        verdict = Registry(Store(self.store), name).verdicts()[-1]
        return result["verdict"], result["version"], verdict.weights, verdict.inputs, verdict.accuracy


USES = (
    *(User.show, User.using, User.predict, User.export, User.roll_back, User.score, User.collect),
    *(User.review, User.run_unchanged, User.retrain, User.resume_training, User.resume_promotion),
)


def build_store(inputs):
    """`tiny` has two versions. `waiting` lacks only its promotion, and `whole` was stopped in training."""
    train = {"epochs": 6, "batch_size": 16, "learning_rate": 0.05, "schedule": "constant"}
    cluster = {"worker": {"env": {"TOKEN": "secret"}}}
    job = tiny.write_job(inputs, train=train, promote={"mlflow": None}, cluster=cluster)
    store = Store.at(inputs / "store")
    user = User(inputs, inputs, store.root)
    tiny.write_photos(inputs / "uploads", numbers=range(200, 203))
    assert user.ask("run", job)["version"] == 1
    tiny.write_photos(inputs / "photos", numbers=range(80, 84))
    pool = tiny.write_photos(inputs / "pool", ["red"], [300])
    user.ask("pick", "tiny", pool, "--count=1", "--out", inputs / "round.csv")
    decide(Desk(store, "tiny", Location.parse(inputs / "round.csv")), {"red/300.jpg": "red"})
    assert user.ask("run", job, "--set", "train.epochs=7")["version"] == 2
    user.score()
    evaluated(job, store, "name=waiting", "train.epochs=8")
    user.ask("gc")

    tiny.write_model_json(inputs / "whole.json", frozen=False)
    whole = (
        "name=whole",
        f"model.json={inputs}/whole.json",
        "train.epochs=3",
        "train.checkpoints.every_epochs=1",
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Checkpoints, "save", functools.partialmethod(_save_and_stop, Checkpoints.save))
        evaluated(job, store, *whole)
    return inputs / "store"


def _save_and_stop(checkpoints, save, checkpoint, keep):
    save(checkpoints, checkpoint, keep)
    if len(checkpoint.progress.epochs) == 2:
        raise InterruptedError


def fresh_copy(original, folder, place):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if (root := Location.parse(place)).is_local:
        shutil.copytree(original, root.path)
    else:
        s3.sync(original, root, delete=True)
    return User(original.parent, folder, root)
