"""A model is retrained every week, unattended, on real photographs. Some weeks there is an accident."""

import random
import shutil

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.inference.releases import Release
from imagepipeline.inference.score import score_source
from imagepipeline.spec import load_job
from imagepipeline_data.storage import Location
from tests.support import photos, tiny
from tests.support.verdicts import reasons

SUBJECTS = ("astronaut", "cat", "coffee", "motorcycle")
NEWCOMERS = {11: "temple", 23: "tissue"}
SIZE = (64, 48)


def swap_two_classes(folder, choose):
    first, second = choose.sample(sorted(folder.iterdir()), 2)
    spare = first.rename(folder / "spare")
    second.rename(first)
    spare.rename(second)


def shuffle_labels(folder, choose):
    classes = sorted(folder.iterdir())
    for file in sorted(folder.glob("*/*")):
        file.rename(choose.choice(classes) / file.name)


def empty_a_class(folder, choose):
    for file in choose.choice(sorted(folder.iterdir())).iterdir():
        file.unlink()


def blank_most_of_a_class(folder, choose):
    for file in sorted(choose.choice(sorted(folder.iterdir())).iterdir())[20:]:
        Image.new("RGB", SIZE).save(file)


def add_blanks_to_every_class(folder, choose):
    for subject in sorted(folder.iterdir()):
        for number in range(150):
            Image.new("RGB", SIZE, tuple(choose.choices(range(256), k=3))).save(
                subject / f"blank-{number}.jpg"
            )


def tiny_learning_rate(folder, choose):
    return ["train.learning_rate=1e-7"]


def huge_learning_rate(folder, choose):
    return ["train.learning_rate=1e30"]


ACCIDENTS = {
    4: swap_two_classes,
    7: huge_learning_rate,
    9: empty_a_class,
    14: shuffle_labels,
    17: blank_most_of_a_class,
    20: tiny_learning_rate,
    25: add_blanks_to_every_class,
    28: swap_two_classes,
}


class Collection:
    """The pictures as they should be. A tenth start under the wrong label, and two are fixed each week."""

    def __init__(self, folder, choose):
        self.folder, self.choose, self.subjects, self.count = folder, choose, list(SUBJECTS), 150
        photos.write_photos(folder, SUBJECTS, range(self.count), SIZE)
        self.mislabelled = [
            file.rename(
                folder / choose.choice([each for each in SUBJECTS if each != file.parent.name]) / file.name
            )
            for file in choose.sample(sorted(folder.glob("*/*")), 60)
        ]

    def let_a_week_pass(self, newcomer):
        if newcomer:
            self.subjects.append(newcomer)
            photos.write_photos(self.folder, [newcomer], range(self.count), SIZE)
        photos.write_photos(self.folder, self.subjects, range(self.count, self.count + 4), SIZE)
        self.count += 4
        for _ in range(2):
            file = self.mislabelled.pop()
            file.rename(self.folder / file.name.partition("-")[0] / file.name)


def test_no_accident_does_harm_and_no_ordinary_week_is_held_for_its_data(tmp_path, store):
    choose = random.Random(0)
    collection, source = Collection(tmp_path / "collection", choose), tmp_path / "things"
    traffic = photos.write_photos(tmp_path / "traffic", SUBJECTS, range(1000, 1150), SIZE)
    registry, weeks = Registry(store, "things"), {}

    def retrain(settings):
        classes = sum(any(folder.iterdir()) for folder in source.iterdir())
        model = tiny.write_model_json(tmp_path / "model.json", classes)
        usual = [f"model.json={model}", "train={epochs: 20, learning_rate: 0.02, tensorboard: false}"]
        try:
            result = imagepipeline.run(source, [*usual, *settings], store=store.root.uri)
        except imagepipeline.UserError as error:
            return "stopped", str(error)
        return result["verdict"]["outcome"], reasons(result)

    def accuracy_in_traffic():
        score_source(
            Release.of(registry.version()),
            load_job(str(traffic)),
            store,
            Location.parse(tmp_path / "out.parquet"),
        )
        rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
        return np.mean([row["key"].startswith(row["label"]) for row in rows])

    for week in range(31):
        if week:
            collection.let_a_week_pass(NEWCOMERS.get(week))
        shutil.rmtree(source, ignore_errors=True)
        shutil.copytree(collection.folder, source)
        settings = ACCIDENTS[week](source, choose) if week in ACCIDENTS else None
        weeks[week] = (*retrain(settings or []), accuracy_in_traffic())

    for week, (outcome, why, accuracy) in weeks.items():
        if week in ACCIDENTS:
            assert accuracy >= weeks[week - 1][2] - 0.01, (week, why)
            assert weeks[week + 1][0] == "promoted", (week, weeks[week + 1])
        else:
            assert outcome != "stopped" and "changed too much" not in why and "has lost" not in why, (
                week,
                why,
            )
    assert registry.current().classifier.classes == (*SUBJECTS, *NEWCOMERS.values())
    assert sum(outcome == "promoted" for outcome, _, _ in weeks.values()) >= 15
