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
from tests.support import photos
from tests.support.verdicts import beside_report, reasons

SUBJECTS = ("astronaut", "cat", "coffee", "motorcycle")
NEWCOMERS = {11: "temple", 23: "tissue"}
SIZE, JUNK = (64, 48), 150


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
    28: swap_two_classes,
}
BLANKS, DUMP, ACCEPTED, REMOVED = 25, 15, 16, 18
"""The weeks in which junk arrives. A dump stays until it is removed, and is accepted by mistake."""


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


def test_every_ordinary_week_is_promoted_and_no_accident_or_junk_gets_in(tmp_path, store):
    choose = random.Random(0)
    collection, source = Collection(tmp_path / "collection", choose), tmp_path / "things"
    traffic = photos.write_photos(tmp_path / "traffic", SUBJECTS, range(1000, 1150), SIZE)
    dump = photos.write_photos(tmp_path / "dump", ["dahlia"], range(JUNK), SIZE) / "dahlia"
    registry, weeks = Registry(store, "things"), {}

    job = {
        "name": "things",
        "source": {"folder": str(source)},
        "image": {"size": 48},
        "model": {"backbone": "resnet18"},
    }

    def retrain(settings):
        try:
            result = imagepipeline.run(job, settings, store=store.root.uri)
        except imagepipeline.UserError as error:
            return {"outcome": "stopped", "why": str(error)}
        return result | {"outcome": result["verdict"]["outcome"], "why": reasons(result)}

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
        if week == BLANKS:
            add_blanks_to_every_class(source, choose)
            settings = ["preprocess.keep_blanks=true"]  # Or they would stop the run before any screening.
        if DUMP <= week < REMOVED:
            shutil.copytree(dump, source / "cat", dirs_exist_ok=True)
        if week == ACCEPTED:
            settings = [f"source.corrections={beside_report(weeks[DUMP], 'held_back.csv')}"]
        weeks[week] = retrain(settings or []) | {"accuracy": accuracy_in_traffic()}

    for week, result in weeks.items():
        assert (result["outcome"] == "promoted") == (week not in ACCIDENTS), (week, result["why"])
        assert result["accuracy"] >= weeks[0]["accuracy"] - (0.05 if week > 10 else 0.02), week
    held = {week: each["held_back"] for week, each in weeks.items() if week not in ACCIDENTS}
    assert held.pop(DUMP) >= 0.8 * JUNK and held.pop(BLANKS) >= 0.8 * 150 * 6
    assert not any(held.values())
    assert "counts as a repair" in weeks[REMOVED]["why"]
    assert registry.current().classifier.classes == (*SUBJECTS, *NEWCOMERS.values())
