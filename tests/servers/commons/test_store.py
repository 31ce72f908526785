"""What the store remembers of downloads, in this release and from the first."""

import json
from pathlib import Path

import pytest

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.stages import run_stage
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Store
from tests.support import photos, tiny
from tests.support.damage import WAYS, command, damage
from tests.support.release import FIRST_RELEASE, TODAY, Release, splits_of, stored_pictures
from tests.support.wiki import jpeg
from tests.support.wiki_proxy import reply


def shards_of(result):
    return {file.name: file.read_bytes() for file in Path(result["dataset"]["uri"]).glob("*.tfrecord")}


@pytest.mark.parametrize("failed_under", ["today", "the first release"])
def test_a_failed_download_is_made_good_by_the_next_run(failed_under, job, proxy, store, tmp_path):
    first = TODAY if failed_under == "today" else Release.unpack(FIRST_RELEASE, tmp_path / "release")
    arguments = ("run", job(classes=["Reds", "Blues"]), "--store", store.root, "--until", "preprocess")
    proxy.on("media", "Red_003", reply(404), times=1)
    assert first.answer(*arguments)["dataset"]["rejected"] == 1
    if first is not TODAY:
        assert first.answer(*arguments)["dataset"]["rejected"] == 1
    assert TODAY.answer(*arguments)["dataset"].items() >= {"images": 24, "rejected": 0}.items()


def test_small_thumbnails_neither_handicap_a_large_version_nor_blur_a_later_dataset(
    job, wiki, store, tmp_path
):
    def run(size, where=store, until=None):
        model = tiny.write_model_json(tmp_path / f"{size}.json", 2, size=size)
        settings = [f"model.json={model}", f"image.size={size}", "train.epochs=1"]
        settings += [f"promote.override=too few pictures to judge at size {size}"]
        return imagepipeline.run(file, settings, store=where.root.uri, until=until)

    def add(numbers):
        for subject in ("temple", "motorcycle"):
            files = {
                f"Sharp {subject} {each}.jpg": jpeg(photos.crop(subject, each, (640, 480)))
                for each in numbers
            }
            wiki.add_pictures(f"Sharp {subject}", files)

    add(range(12))
    file = job(classes=["Sharp temple", "Sharp motorcycle"])
    slow = Run.open(run(224, until="evaluate")["run"])
    add(range(12, 30))
    overtaken = Run.open(run(24, until="evaluate")["run"])  # No version wanted larger thumbnails yet.
    assert run_stage(slow, "promote").summary["version"] == 1
    run_stage(overtaken, "promote")
    command("models", "rollback", "birds", "--store", store.root)
    add(range(30, 48))
    compared = json.loads(Path(run(24)["report"]).with_name("verdict.json").read_text())["comparisons"]

    large, fresh = run(224, until="preprocess"), run(224, Store.at(tmp_path / "fresh"), "preprocess")
    assert stored_pictures(large) == stored_pictures(fresh)
    assert compared[0]["pictures"] == list(splits_of(large).values()).count("test")


def test_what_the_first_release_blurred_is_decoded_again_and_nothing_else_is(job, wiki, store, tmp_path):
    def arguments(size, until, where=store):
        model = tiny.write_model_json(tmp_path / f"{size}.json", 2, size=size)
        settings = [f"model.json={model}", f"image.size={size}", "train.epochs=1", "promote.override=few"]
        return "run", file, *(f"--set={each}" for each in settings), "--until", until, "--store", where.root

    def today(where=store):
        return json.loads(command(*arguments(224, "preprocess", where), "--json").stdout)

    def add(numbers):
        for subject in ("temple", "motorcycle"):
            crops = {f"Old {subject} {each}.jpg": photos.crop(subject, each, (600, 450)) for each in numbers}
            wiki.add_pictures(f"Old {subject}", {name: jpeg(crop) for name, crop in crops.items()})

    add(range(12))
    file = job(classes=["Old temple", "Old motorcycle"])
    with Release.unpack(FIRST_RELEASE, tmp_path / "release").one_process() as then:
        then(*arguments(24, "preprocess"))  # So sharp pictures have a small thumbnail too.
        assert then(*arguments(224, "promote"))["version"] == 1
        add(range(12, 30))
        then(*arguments(24, "evaluate"))  # It decodes the new test pictures for version 1.
    assert len(picture_cache(store, Recipe(size=224)).index()) > 24

    result = today()
    assert result["work"]["decoded"] == 36
    assert stored_pictures(result) == stored_pictures(today(Store.at(tmp_path / "fresh")))
    assert today()["work"]["decoded"] == 0


@pytest.fixture
def preprocess(job, store):
    file = job(classes={"red": "Reds", "other": {"random": 12}})
    return lambda: command("run", file, "--store", store.root, "--until", "preprocess", "--json")


@pytest.mark.parametrize("way", WAYS)
def test_damaged_downloads_are_fetched_again(way, preprocess, store):
    expected = shards_of(json.loads(preprocess().stdout))
    for made_from_downloads in ("cache/pictures", "datasets"):
        (store / made_from_downloads).remove()
    damage(min(Path(store.root.path).glob("cache/downloads/commons/*")), way)
    assert shards_of(json.loads(preprocess().stdout)) == expected


@pytest.mark.parametrize("way", ["cut", "emptied", "flipped"])
def test_a_damaged_record_of_random_files_is_named_and_they_are_drawn_again_only_by_repair(
    way, preprocess, store
):
    preprocess()
    file = damage(min(Path(store.root.path).glob("sources/commons/models/*/*")), way)
    assert str(file) in preprocess().stderr
    assert command("verify", "--repair", "--store", store.root).code == 0
    assert preprocess().code == 0
