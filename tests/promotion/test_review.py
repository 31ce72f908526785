"""What a review shows, and what the next run makes of its decisions. The page has a suite of its own."""

import io
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from PIL import Image

from imagepipeline.artifacts.reviews import Review
from imagepipeline.artifacts.runs import Run
from imagepipeline.gate.arrivals import held_back_in
from imagepipeline.review.desk import DROPPED, Change, Desk
from imagepipeline.spec import load_job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from tests.promotion.conftest import Project
from tests.promotion.test_arrivals import dump
from tests.support import tiny
from tests.support.reviewing import decide, plant, shown
from tests.support.verdicts import beside_report, details, reasons, rows_of


@pytest.fixture(scope="session")
def _planted(_first_solved_version, tmp_path_factory):
    project = Project(shutil.copytree(_first_solved_version, tmp_path_factory.mktemp("planted") / "project"))
    rows = project.registry.version().manifest(["key", "split"]).sort_by("key").to_pylist()
    train, test = ([row["key"] for row in rows if row["split"] == split] for split in ("train", "test"))
    truth = plant(project.photos, train[::20]), plant(project.photos, test[::9])
    assert project.run("promote.override=wrong labels to find")["version"] == 2
    return project.folder, *truth


@pytest.fixture
def planted(_planted, tmp_path):
    """Version 2 has wrong labels: `wrong` has the true ones in training, and `wrong_tests` those in test."""
    project = Project(shutil.copytree(_planted[0], tmp_path / "project"))
    project.wrong, project.wrong_tests = _planted[1:]
    return project


def desk_of(project, file=None):
    return Desk(project.store, "tiny", file and Location.parse(file))


def listed(project, *overrides):
    """Returns the labels by key that a run would begin with, and its notes."""
    run, _ = ingest(load_job(str(project.job), overrides), project.store)
    return dict(zip(*run.pictures(["key", "label"]).to_pydict().values(), strict=True)), " ".join(run.notes)


def manifest_of(result):
    rows = Dataset.open(Run.open(result["run"]).output("preprocess")).manifest().to_pylist()
    return {row["key"]: (row["label"], row["split"]) for row in rows}


def picked(project, pool, *options, name="round.csv"):
    project.command("pick", "tiny", pool, "--count=6", "--out", file := project.folder / name, *options)
    return file


def test_the_next_run_uses_decisions_and_what_was_kept_does_not_return_even_after_gc(planted):
    desk = desk_of(planted)
    suspects = shown(desk, "suspect")
    assert {key: suspects[key]["suggested"] for key in planted.wrong} == planted.wrong
    kept, dropped, undone, *fixed = planted.wrong
    decide(desk, {kept: suspects[kept]["label"], dropped: DROPPED, undone: DROPPED})
    decide(desk, {undone: None, **{key: planted.wrong[key] for key in fixed}})

    result = planted.run()
    labels = {key: label for key, (label, _) in manifest_of(result).items()}
    assert all(labels[key] == planted.wrong[key] for key in fixed) and dropped not in labels
    assert [labels[key] for key in (kept, undone)] == [suspects[key]["label"] for key in (kept, undone)]
    assert {row["key"] for row in rows_of(beside_report(result, "suspects.csv"))} & {*planted.wrong} == {
        undone
    }

    planted.command("models", "prune", "tiny", "--keep", 1)
    planted.command("gc", "--older-than", 0)
    assert not list((planted.folder / "store/runs/tiny").iterdir())
    desk = desk_of(planted)
    assert shown(desk, "suspect").keys() & {*planted.wrong} == {undone}
    assert shown(desk, "earlier").keys() == {kept, dropped, *fixed}
    picture = desk.picture(shown(desk, "earlier")[dropped]["sha1"], "zoom")
    assert Image.open(io.BytesIO(picture)).size == (56, 48)  # The original, and not the model's 32 px.
    decide(desk, {dropped: None})
    assert listed(planted)[0].keys() == {*labels, dropped}


def test_pictures_are_read_from_an_archive_and_keeping_them_trains_nothing_but_clears_the_report(planted):
    planted.run()
    archive = shutil.make_archive(planted.folder / "moved", "zip", planted.photos)
    shutil.rmtree(planted.photos)
    sha1 = shown(desk := desk_of(planted), "suspect")[next(iter(planted.wrong))]["sha1"]
    assert Image.open(io.BytesIO(desk.picture(sha1, "grid"))).size == (32, 32)  # Only the store has it now.
    planted.run(source := f"source.folder={archive}")  # It shares the report of the run before.
    desk = desk_of(planted)
    assert Image.open(io.BytesIO(desk.picture(sha1, "grid"))).size == (56, 48)
    decide(desk, {key: item["label"] for key, item in shown(desk, "suspect").items()})
    result = planted.run(source)
    assert result["verdict"]["outcome"] == "unchanged" and not rows_of(beside_report(result, "suspects.csv"))


def test_changing_the_test_pictures_that_a_candidate_got_wrong_leaves_its_comparison_as_it_was(planted):
    tiny.write_photos(planted.photos, numbers=range(80, 84))
    before = planted.run(floor := "promote.min_test_pictures=999")
    desk = desk_of(planted)
    tests = shown(desk, "test")
    assert tests.keys() >= planted.wrong_tests.keys() and {item["suggested"] for item in tests.values()} == {
        None
    }
    dropped, deleted, *fixed = planted.wrong_tests
    decide(desk, {dropped: DROPPED, deleted: DROPPED, **{key: planted.wrong_tests[key] for key in fixed}})
    (planted.photos / deleted).unlink()

    after = planted.run(floor)
    assert after["metrics"]["accuracy"] > before["metrics"]["accuracy"]
    assert "test score may be a little high" in reasons(after)
    for then, now in zip(*(details(each)["comparisons"] for each in (before, after)), strict=True):
        assert now["pictures"] == then["pictures"] > 200
        assert all(now[part] == pytest.approx(then[part]) for part in ("gain", "difference"))


def test_a_held_back_picture_gets_in_once_it_is_kept_or_relabelled(solved):
    dump(solved, count=6)
    assert solved.run()["held_back"] == 12
    desk = desk_of(solved)
    kept, moved, dropped = "red/junk-yellow-500.jpg", "red/junk-green-500.jpg", "red/junk-yellow-501.jpg"
    assert shown(desk, "held back")[moved]["suggested"] == "green"
    decide(desk, {kept: "red", moved: "green", dropped: DROPPED})
    result = solved.run()
    junk = {key: label for key, (label, _) in manifest_of(result).items() if "junk" in key}
    assert junk == {kept: "red", moved: "green"} and result["held_back"] == 9

    desk = desk_of(solved)
    decide(desk, dict.fromkeys([*shown(desk, "held back")][2:], DROPPED))
    assert len(held_back_in(ingest(load_job(str(solved.job)), solved.store)[0])[0]) == 2  # Nobody saw these.


def test_a_held_back_picture_that_the_source_puts_in_test_has_no_suggestion(solved):
    dump(solved, ["green"], count=8)
    keys, test = [file.relative_to(solved.photos) for file in solved.photos.glob("*/*")], "junk-green-500.jpg"
    lines = [f"{key},{key.parent},{'test' if key.name == test else ''}" for key in sorted(keys)]
    (manifest := solved.photos / "all.csv").write_text("\n".join(["path,label,split", *lines]))
    assert solved.run(f"source={{manifest: {manifest}}}")["held_back"] == 8
    held = shown(desk := desk_of(solved), "held back")
    told = {key: (item["suggested"], item["blind"]) for key, item in held.items()}
    assert told.pop(f"red/{test}") == (None, True) and {*told.values()} == {("green", False)}

    decide(desk, {f"red/{test}": DROPPED})  # No comparison had it, so none gets it back.
    assert not any(each.is_test for each in Review(solved.store, "tiny").refresh().decisions.values())


def test_a_round_joins_the_model_and_outlives_its_pool_but_what_nobody_confirmed_does_not(solved, tmp_path):
    with zipfile.ZipFile(pool := tmp_path / "pool.zip", "w") as archive:
        for number in range(9):  # The source has other pictures with the first keys.
            archive.writestr(f"red/{77 + number:03d}.jpg", tiny.as_jpeg(tiny.picture("blue", 900 + number)))
    desk = desk_of(solved, file := picked(solved, pool))
    items = shown(desk, "round")
    assert {(item["label"], item["suggested"]) for item in items.values()} == {(None, "blue")}
    dropped, unseen, *accepted = items
    decide(desk, {dropped: DROPPED, **dict.fromkeys(accepted, "blue")})
    again = shown(desk_of(solved, picked(solved, pool, name="tasks.json")), "round")
    assert again.keys() & items.keys() == {unseen} and again[unseen]["suggested"] == "blue"

    pool.unlink(), file.unlink(), shutil.rmtree(solved.folder / "round_pictures")
    result = solved.run()
    rows = solved.registry.version(result["version"]).manifest().to_pylist()
    joined = {
        row["sha1"]: (row["label"], row["split"]) for row in rows if not row["key"].startswith(row["label"])
    }
    assert joined == {items[key]["sha1"]: ("blue", "train") for key in accepted} and len(rows) == 244


def test_a_round_of_pictures_on_the_web_needs_no_second_download(solved, tmp_path):
    site = tiny.write_photos(tmp_path / "site", ["blue"], [900])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/blue/900.jpg"
        (pool := tmp_path / "pool.csv").write_text(f"url\n{url}\n")
        file = picked(solved, pool, "--set", "source.web.hosts=[127.0.0.1]")
        server.shutdown()
    decide(desk_of(solved, file), {url: "blue"})
    assert listed(solved)[0][url] == "blue"


def test_a_sample_for_test_has_no_suggestion_and_a_labelled_row_keeps_its_group(solved):
    tiny.write_photos(solved.photos, ["red"], range(100, 106))
    keys = sorted(f"{file.parent.name}/{file.name}" for file in solved.photos.glob("*/*"))
    lines = [f"{key},{'' if '/1' in key else key.partition('/')[0]},group {key}" for key in keys]
    (manifest := solved.photos / "all.csv").write_text("\n".join(["path,label,group", *lines]))
    desk = desk_of(solved, file := picked(solved, manifest, "--for-test"))
    items = shown(desk, "round")
    assert [(item["suggested"], item["blind"]) for item in items.values()] == [(None, True)] * 6
    decide(desk, dict.fromkeys(items, "red"))
    source = f"source={{manifest: {manifest}, unlabelled: skip, corrections: {file}}}"
    run, _ = ingest(load_job(str(solved.job), [source]), solved.store)
    rows = {row["key"]: (row["label"], row["group"]) for row in run.pictures().to_pylist()}
    assert all(rows[key] == ("red", f"group {key}") for key in items) and len(rows) == 246


def test_a_decision_follows_its_picture_and_yields_to_a_later_change_of_label(planted):
    moved, copied, *_ = (key for key in planted.wrong if key.startswith("green/"))
    resorted, corrected, *_ = (key for key in planted.wrong if key.startswith("red/"))
    decide(desk_of(planted), dict.fromkeys((moved, resorted, corrected, copied), "red"))
    (planted.photos / moved).rename(planted.photos / "green/elsewhere.jpg")
    shutil.copy(planted.photos / copied, planted.photos / "green/copy.jpg")
    (planted.photos / resorted).rename(planted.photos / "blue/resorted.jpg")
    (round_file := planted.folder / "1.csv").write_text(f"key,label\n{corrected},\n")
    labels, notes = listed(planted, f"source.corrections={round_file}")
    assert (labels["green/elsewhere.jpg"], labels["green/copy.jpg"], labels[copied]) == ("red",) * 3
    assert labels["blue/resorted.jpg"] == "blue" and corrected not in labels
    assert "2 decisions are set aside" in notes


def test_decisions_follow_classes_that_are_renamed_swapped_or_retired(planted):
    key = next(key for key, truth in planted.wrong.items() if truth == "red")
    decide(desk_of(planted), {key: "red"})
    assert listed(planted, "source.rename={red: blue, blue: red}")[0][key] == "blue"
    assert listed(planted, "source.rename={green: lime}")[0][key] == "red"

    (planted.photos / "red").rename(planted.photos / "rose")
    assert planted.run("source.rename={red: rose}")["version"] == 3
    assert listed(planted)[0][key] == "rose"  # The job has forgotten the renaming.
    shutil.rmtree(planted.photos / "rose")
    labels, _ = listed(planted, "promote.retired=[rose]")
    assert key not in labels and {*labels.values()} == {"green", "blue"}


def test_racing_reviewers_lose_nothing_and_never_overwrite_each_other(planted):
    desks = [desk_of(planted) for _ in range(3)]
    contested, *others = (item["id"] for item in shown(desks[0], "suspect").values())

    def work(at):
        for each in others[at::3]:
            assert desks[at].decide([Change(id=each, before=None, after=DROPPED)], None) == []
        return desks[at].decide([Change(id=contested, before=None, after=("red", "green", "blue")[at])], None)

    with ThreadPoolExecutor(3) as pool:
        refused = list(pool.map(work, range(3)))
    assert sorted(refused) == [[], [contested], [contested]]
    winner = ("red", "green", "blue")[refused.index([])]
    assert desk_of(planted).decisions() == {**dict.fromkeys(others, DROPPED), contested: winner}

    assert desks[0].decide([Change(id=contested, before=None, after=winner)], None) == []  # It is sent again.
    assert Review(planted.store, "tiny").refresh().length == len(others) + 1


def test_mistakes_are_named_and_store_nothing(planted):
    (sheet := planted.folder / "labels.csv").write_text("key,label\nred/001.jpg,blue\n")
    for arguments, words in {
        ("tinny",): 'Did you mean "tiny"',
        ("tiny", sheet): "is not a round",
        ("tiny", planted.photos): "There is no file",
    }.items():
        ended = planted.attempt("review", *arguments)
        assert ended.code == 2 and words in ended.stderr
    with pytest.raises(UserError, match='Did you mean "red"'):
        decide(desk_of(planted), {next(iter(planted.wrong)): "read"})
    assert not (planted.folder / "store/reviews").exists()


def test_a_round_from_a_folder_of_unlabelled_pictures_inside_the_source_counts(solved):
    pool = tiny.write_photos(solved.photos / "unlabeled", ["blue"], range(900, 902))
    decide(desk_of(solved, picked(solved, pool)), {"blue/900.jpg": "blue"})
    labels = {key: label for key, label in listed(solved)[0].items() if "/90" in key}
    assert labels == {"unlabeled/blue/900.jpg": "blue"}
