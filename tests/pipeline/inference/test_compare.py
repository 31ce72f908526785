import json
import re
import shlex
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from imagepipeline.artifacts.caches import feature_cache, prediction_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, has_ended
from imagepipeline.comparing import compare, rounds
from imagepipeline.comparing.candidates import candidates_of
from imagepipeline.comparing.leaderboard import Leaderboard, LeaderboardRow
from imagepipeline.comparing.ranking import ranked
from imagepipeline.comparing.trials import Trial
from imagepipeline.picking.target import TargetModel
from imagepipeline.spec import load_job
from imagepipeline.spec.train import TrainSettings
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline.training import plan
from imagepipeline.training.examples import training_splits
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from tests.support import tiny
from tests.support.training import Trained, checkpoints_of

GOOD, USELESS = 0.05, 1e-9
RATES = f"--vary=train.learning_rate={USELESS},{GOOD}"


@pytest.fixture
def untimed(monkeypatch):
    """Spares a test the process that times the candidates. The first test has it."""
    monkeypatch.setattr(compare, "scoring_seconds", lambda runs: [1.0] * len(runs))


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder.path).rglob("*") if file.is_file()}


def test_it_ranks_on_validation_and_leaves_the_test_split_and_the_registry_alone(cli, job, store):
    registry = files_in(store / "registry")
    for cache in ("cache/features", "predictions"):
        (store / cache).remove()

    best, worst = json.loads(cli("compare", job, RATES, "--json"))

    assert [best["settings"], worst["settings"]] == [
        {"train.learning_rate": each} for each in (GOOD, USELESS)
    ]
    assert best["balanced_accuracy"] > 0.9 and worst["difference"]["high"] < 0 < best["seconds"]
    assert worst["difference"]["value"] == worst["balanced_accuracy"] - best["balanced_accuracy"]
    assert files_in(store / "registry") == registry
    for row in (best, worst):
        run = Run.open(row["run"])
        dataset, classifier = Dataset.open(run.output("preprocess")), Classifier.open(run.output("train"))
        assert row["scored_on"] == len(dataset.split("validation", ["sha1"]))
        test = dataset.split("test", ["sha1"])["sha1"]
        for cache in (feature_cache(store, classifier.backbone_key), prediction_cache(store, classifier)):
            assert len(cache.missing(test)) == len(test)
    assert all(has_ended(store, "tiny", each.name) for each in (store / "runs/tiny").entries())
    assert TargetModel.find(store, "tiny", candidate=True).latest.result("promote")


def test_a_second_time_trains_nothing_and_the_settings_can_be_pasted(cli, job, store, untimed):
    options = ("--set=train.epochs=3", RATES)
    cli("compare", job, *options)
    trainings = files_in(store / "trainings")

    said = cli("compare", job, *options, "--set=cluster.env.TOKEN=hunter2")

    assert f"  train:\n    epochs: 3\n    learning_rate: {GOOD}\n" in said
    page = Path(said.split()[-1]).read_text()
    assert page.count("<circle") == 2 and "--set train.epochs=3" in page
    assert "Also set cluster.env.TOKEN" in said and "hunter2" not in said + page
    pasted = cli("run", job, "--until=train", *shlex.split(re.search("--set .*", said)[0]))
    assert re.search(r"Validation +.*accuracy (1\.000|0\.9\d\d)", pasted)
    assert files_in(store / "trainings") == trainings


def continue_as_an_earlier_release_did(job, store, shorter, epochs):
    """Returns a run whose training starts from the checkpoints of the run `shorter`."""
    run, _ = ingest(load_job(str(job), [f"train.epochs={epochs}"]), store)
    for stage in ("preprocess", "export"):
        run_stage(run, stage)
    shutil.copytree(*(checkpoints_of(each, "head").folder.path for each in (shorter, run)))
    return run


def test_a_training_that_an_earlier_release_continued_decides_nothing_but_stays_a_version(
    cli, job, store, untimed, monkeypatch
):
    def resumed_at(run):
        return Trained.of(run).phase["resumed_at_step"]

    first = Run.open((store / Registry(store, "tiny").history().promotions[1].run).uri)
    assert resumed_at(continue_as_an_earlier_release_did(job, store, first, 7)) is None

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(plan, "discard_if_continued", lambda run, fold: None)
        assert resumed_at(continue_as_an_earlier_release_did(job, store, first, 8))
        assert "version 2" in cli("run", job, "--set=train.epochs=8")
    assert resumed_at(Run.open(json.loads(cli("run", job, "--set=train.epochs=8", "--json"))["run"]))
    [row] = json.loads(cli("compare", job, "--vary=train.epochs=8", "--json"))
    assert resumed_at(Run.open(row["run"])) is None


def test_with_folds_it_ranks_on_every_picture_outside_test(cli, job, untimed):
    [row] = json.loads(cli("compare", job, "--vary=train.folds=2", "--json"))
    dataset = Dataset.open(Run.open(row["run"]).output("preprocess"))
    assert row["scored_on"] == dataset.summary.images - len(dataset.split("test", ["sha1"]))


def test_given_minutes_a_poor_candidate_is_dropped_on_a_quarter_of_the_pictures(
    cli, job, untimed, monkeypatch
):
    monkeypatch.setattr(rounds, "FEWEST_PICTURES", 30)
    best, worst = json.loads(cli("compare", job, RATES, "--minutes=60", "--json"))
    assert (best["status"], worst["status"]) == ("finished", "dropped")
    assert worst["trained_on"] == best["trained_on"] // 4


def test_the_deadline_stops_a_training_that_would_never_end(cli, job, untimed, monkeypatch):
    monkeypatch.setattr(rounds.Rounds, "_seconds_left", lambda _, trials: 3 if trials else None)
    said = cli("compare", job, "--vary=train={epochs: 6},{epochs: 1000000, patience: null}", "--minutes=1")
    assert "Skipped train={epochs: 1000000, patience: null}: There was no time" in said
    assert "The time ran out" in said and "epochs: 6" in said


def test_the_first_candidate_ends_however_short_the_time(cli, job, untimed):
    [row] = json.loads(cli("compare", job, "--minutes=0.0001", "--json"))
    assert row["settings"] == {} and row["status"] == "finished"


def test_a_candidate_that_cannot_train_is_skipped_unless_it_is_the_only_one(cli, job, tmp_path, untimed):
    wrong = tiny.write_model_json(tmp_path / "<five>.json", 5)
    said = cli("compare", job, f"--vary=model.json={wrong},{job.parent}/model.json")
    assert f"Skipped model.json={wrong}" in said and "5 outputs" in said
    assert "&lt;five&gt;" in (page := Path(said.split()[-1]).read_text()) and "<five>" not in page
    with pytest.raises(UserError, match="5 outputs"):
        cli("compare", job, f"--vary=model.json={wrong}")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--vary=train.epochs"], "is not KEY=A,B"),
        (["--vary=train.epochs=1,,2"], "is not KEY=A,B"),
        (["--vary=train.epoks=1,2"], 'Did you mean "epochs"'),
        (["--vary=train.epochs=1,many"], "With train.epochs=many"),
        (["--vary=train.epochs=1", "--vary=train.epochs=2"], "twice"),
        (["--vary=name=a,b"], "own splits"),
        ([f"--vary=train.seed={','.join(map(str, range(201)))}"], "201 combinations"),
        (["--minutes=0"], "above 0"),
        (["--minutes=nan"], "above 0"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, job, store, options, problem):
    with pytest.raises(UserError, match=problem):
        cli("compare", job, *options)
    assert len((store / "runs/tiny").entries()) == 1


def test_values_may_hold_commas_and_an_impossible_combination_is_skipped(job, store):
    varied = ["model.backbone=resnet18,dinov2-small", "image.size=[64, 96], 112"]
    candidates, refused = candidates_of(str(job.parent / "photos"), [], varied, store)
    assert [list(each.settings.values()) for each in candidates] == [
        ["resnet18", [64, 96]],
        ["resnet18", 112],
        ["dinov2-small", 112],
    ]
    assert "only squares" in refused["model.backbone=dinov2-small image.size=[64, 96]"]


def test_the_ladder_starts_from_the_job_and_has_only_what_can_train(job, store):
    def ladder(reference, *overrides):
        candidates, refused = candidates_of(str(reference), overrides, [], store)
        assert not refused
        return [
            (each.job.model.backbone, each.job.image.size, each.job.model.precision) for each in candidates
        ]

    plain = ladder(job.parent / "photos")
    assert plain[0] == ("dinov2-small", 154, "float32") and len(set(plain)) == len(plain) == 10
    assert plain[3:5] == [("dinov2-base", 154, "float32"), ("siglip2-base", 224, "float32")]
    assert ladder(job)[0] == (None, tiny.SIZE, "float32") and set(ladder(job)[1:]) == set(plain)
    assert ladder(job.parent / "photos", "train.fine_tune=true") == [
        each for each in plain if "int8" not in each
    ]


def test_rounds_grow_fourfold_from_enough_pictures_for_every_class():
    assert rounds.round_sizes(700, 5) == [None]
    assert rounds.round_sizes(20_000, 5) == [312, 1250, 5000, None]
    assert rounds.round_sizes(20_000, 200) == [5000, None]


def test_a_sample_keeps_the_classes_in_proportion_and_holds_every_smaller_one(job, store):
    dataset = Dataset.open(TargetModel.find(store, "tiny").latest.output("preprocess"))
    samples = [
        training_splits(dataset, TrainSettings(max_pictures=count), None) for count in (1, 30, 90, None)
    ]
    sha1s = [set(each.sha1s.to_pylist()) for each in samples]
    assert sha1s[0] < sha1s[1] < sha1s[2] < sha1s[3]
    assert sorted(samples[0].train.labels) == [0, 1, 2] and len(samples[1].validation) == 30
    for label in range(3):
        assert (samples[2].train.labels == label).sum() == pytest.approx(
            90 * (samples[3].train.labels == label).mean(), abs=1
        )
    assert "max_pictures" not in TrainSettings().model_dump()  # Or the keys of old trainings would change.


def trial(right, labels="ab" * 50):
    answers = {
        "sha1": list(map(str, range(len(right)))),
        "label": list(labels[: len(right)]),
        "result": right,
    }
    return Trial(None, None, 0, pa.table(answers))


def test_only_pictures_that_all_candidates_label_alike_count():
    more, relabelled = (
        trial([True] * 80 + [False] * 20),
        trial([False] * 10 + [True] * 70, "c" * 10 + "ab" * 35),
    )
    assert [(each.scored, each.score) for each in ranked([more, relabelled])] == [
        (70, 1),
        (70, 1),
    ]
    with pytest.raises(UserError, match="cannot be ranked"):
        ranked([more, trial([True] * 100, "ba" * 50)])


def test_the_cheaper_choice_is_one_that_is_not_significantly_worse():
    standings = ranked([trial([at >= wrong for at in range(100)]) for wrong in (0, 2, 30)])
    rows = [
        LeaderboardRow(each, "finished", seconds)
        for each, seconds in zip(standings, (40, 20, 5), strict=True)
    ]
    assert [
        row.seconds for row in Leaderboard("tiny", "balanced accuracy", rows, {}, False).advice.values()
    ] == [
        40,
        20,
    ]
