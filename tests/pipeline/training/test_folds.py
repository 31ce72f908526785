from concurrent.futures import ThreadPoolExecutor

import pytest

from imagepipeline.stages import run_stage
from imagepipeline.training.examples import training_splits
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import read_json, read_table


def sha1s(table):
    return table["sha1"].to_pylist()


def test_folds_that_start_together_share_one_backbone_pass_and_score_each_picture_once(workshop, store):
    run = workshop.prepare(store=store, folds=3, epochs=4)
    with ThreadPoolExecutor(3) as pool:
        folds = list(pool.map(lambda fold: run_stage(run, "fold", fold), range(3)))
    dataset = Dataset.open(run.output("preprocess"))
    labels = {
        row["sha1"]: row["class_index"]
        for name in ("train", "validation")
        for row in dataset.split(name, ["sha1", "class_index"]).to_pylist()
    }
    predictions = [read_table(fold.output / "predictions.parquet") for fold in folds]
    assert sorted(fold.work.embedded for fold in folds) == [0, 0, len(labels)]
    assert sorted(sha1 for table in predictions for sha1 in sha1s(table)) == sorted(labels)
    for index, (fold, table) in enumerate(zip(folds, predictions, strict=True)):
        splits = training_splits(dataset, run.job.train, index)
        assert not {*sha1s(splits.train.rows), *sha1s(splits.validation.rows)} & set(sha1s(table))
        right = [row["classes"][0] == labels[row["sha1"]] for row in table.to_pylist()]
        assert fold.summary["fold"]["accuracy"] == sum(right) / len(right) > 0.8
        assert read_json(fold.output / "history.json")["epochs"][0]["loss"] > 0.5, "it starts untrained"


def test_a_warm_start_is_not_validated_on_what_it_was_trained_on(workshop):
    earlier = workshop.train().run
    model = {"factory": "training_hooks:frozen", "warm_start": earlier.folder.uri}
    with pytest.raises(UserError, match="was trained on every picture of fold 0"):
        run_stage(workshop.prepare(folds=2, job={"model": model}), "fold", 0)


def test_a_fold_that_the_job_lacks_is_refused(workshop):
    with pytest.raises(UserError, match="from 0 to 1"):
        run_stage(workshop.prepare(folds=2), "fold", 2)
    with pytest.raises(UserError, match=r"hold only \d+ distinct"):
        run_stage(workshop.prepare(folds=100, max_pictures=30), "fold", 0)
    with pytest.raises(UserError, match="has no folds"):
        run_stage(workshop.prepare(), "fold", 0)
