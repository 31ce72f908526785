import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import imagepipeline
from imagepipeline import UserError
from imagepipeline.artifacts.runs import Run
from imagepipeline.stages import run_stage
from tests.support.tiny import SIZE, picture, write_photos


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", numbers=range(30))


@pytest.fixture
def preprocess(photos, store):
    def run(*overrides, until="preprocess", **sections):
        job = {"name": "colours", "source": {"folder": str(photos)}, "image": {"size": SIZE}} | sections
        return imagepipeline.run(job, overrides, store=store.root.uri, until=until)

    return run


def table(result, name):
    return {row["key"]: row for row in pq.read_table(Path(result["dataset"]["uri"], name)).to_pylist()}


def test_plain_tf_data_reads_shuffled_shards_that_match_the_manifest(preprocess):
    import tensorflow as tf

    result = preprocess("preprocess.shard_size=25")
    folder, manifest, classes = (
        Path(result["dataset"]["uri"]),
        table(result, "manifest.parquet"),
        ["blue", "green", "red"],
    )
    assert result["dataset"] | {"uri": ""} == {"uri": "", "images": 90, "rejected": 0, "classes": classes}
    assert "metrics" not in result
    assert sorted(file.name for file in folder.glob("train-*")) == [
        f"train-0000{n}-of-00003.tfrecord" for n in range(3)
    ]

    text, number = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)
    layout = {"image/encoded": text, "image/key": text, "image/class/text": text, "image/class/label": number}
    keys = []
    for shard in sorted(folder.glob("*.tfrecord")):
        for record in tf.data.TFRecordDataset(str(shard)):
            example = tf.io.parse_single_example(record, layout)
            keys.append(example["image/key"].numpy().decode())
            row = manifest[keys[-1]]
            assert (
                example["image/class/text"].numpy().decode()
                == classes[example["image/class/label"]]
                == row["label"]
            )
            assert tf.io.decode_jpeg(example["image/encoded"]).shape == (SIZE, SIZE, 3)
            assert shard.name.startswith(row["split"])
            assert shard.read_bytes()[row["offset"] :][: row["length"]] == record.numpy()
    assert sorted(keys) == sorted(manifest)
    assert len({key.partition("/")[0] for key in keys[:10]}) > 1


def test_only_new_pictures_are_decoded_and_no_old_one_moves(preprocess, photos):
    first = preprocess()
    again = preprocess()
    assert (first["work"]["decoded"], again["work"]["decoded"]) == (90, 0)
    assert again["dataset"] == first["dataset"]

    write_photos(photos, ["red"], range(30, 35))
    write_photos(photos, ["yellow"], range(10))
    (photos / "blue" / "000.jpg").rename(photos / "blue" / "renamed.jpg")
    grown = preprocess()
    assert grown["work"]["decoded"] == 15
    before, after = (
        {row["sha1"]: row["split"] for row in table(each, "manifest.parquet").values()}
        for each in (first, grown)
    )
    assert before.items() <= after.items()


def test_another_model_reuses_the_decoded_pictures(preprocess):
    preprocess()
    assert preprocess(name="other")["work"]["decoded"] == 0


def test_bad_pictures_and_small_classes_are_listed_with_reasons(preprocess, photos):
    (photos / "red" / "empty.jpg").touch()
    (photos / "red" / "page.jpg").write_text("<!doctype html><html>Not found</html>")
    write_photos(photos, ["yellow"], range(2))
    result = preprocess()
    reasons = {key: row["reason"] for key, row in table(result, "rejected.parquet").items()}
    assert sorted(reasons) == ["red/empty.jpg", "red/page.jpg", "yellow/000.jpg", "yellow/001.jpg"]
    assert "empty" in reasons["red/empty.jpg"]
    assert "too small" in reasons["yellow/000.jpg"]
    assert (result["dataset"]["images"], result["dataset"]["rejected"]) == (90, 4)


def test_too_many_rejects_stop_the_run_until_the_limit_is_raised(preprocess, photos):
    for number in range(10):
        (photos / "red" / f"bad-{number}.jpg").write_bytes(b"junk %d" % number)
    with pytest.raises(UserError, match=r"(?s)10 of 100 pictures.*preprocess.max_rejected.*red/bad-0.jpg"):
        preprocess()
    assert preprocess("preprocess.max_rejected=0.1")["work"]["decoded"] == 0


def test_a_file_that_goes_after_ingest_is_rejected_for_that_run_only(preprocess, photos, tmp_path):
    frozen = Run.open(preprocess(until="ingest")["run"])
    shutil.move(photos / "red" / "003.jpg", tmp_path / "away.jpg")
    assert run_stage(frozen, "preprocess").summary["dataset"]["rejected"] == 1
    shutil.move(tmp_path / "away.jpg", photos / "red" / "003.jpg")
    assert preprocess()["dataset"]["rejected"] == 0


def test_identical_files_are_kept_in_one_split_or_dropped(preprocess, photos):
    for number in range(20):
        shutil.copy(photos / "red" / f"{number:03d}.jpg", photos / "red" / f"copy-{number:03d}.jpg")
    rows = table(preprocess(), "manifest.parquet")
    assert all(rows[f"red/copy-{n:03d}.jpg"]["split"] == rows[f"red/{n:03d}.jpg"]["split"] for n in range(20))
    assert preprocess("preprocess.duplicates=drop")["dataset"]["images"] == 90


def test_copies_of_an_extra_test_set_are_never_trained_on(preprocess, tmp_path):
    uploads = write_photos(tmp_path / "uploads", numbers=range(100, 103))
    picture("red", 7, size=(112, 96)).save(uploads / "red" / "enlarged.png")
    result = preprocess(test_sets={"uploads": {"folder": str(uploads)}})
    assert list(table(result, "rejected.parquet")) == ["red/007.jpg"]
    assert len(table(result, "manifest.parquet")) == 89


def test_the_number_of_workers_does_not_change_a_byte(preprocess, store):
    def files(*overrides):
        store.root.remove()
        return {
            file.name: file.read_bytes() for file in Path(preprocess(*overrides)["dataset"]["uri"]).iterdir()
        }

    assert files("preprocess.workers=1") == files("preprocess.workers=3", "preprocess.options=[--job_name=x]")


def test_an_unknown_runner_is_the_users_mistake(preprocess):
    with pytest.raises(UserError, match=r"preprocess\.runner"):
        preprocess("preprocess.runner=NoSuchRunner")


def test_classes_keep_the_order_that_the_source_gives(preprocess, photos):
    rows = [
        f"{colour}/{number:03d}.jpg,{at}" for at, colour in enumerate(["red", "blue"]) for number in range(30)
    ]
    (photos / "list.csv").write_text("\n".join(["path,label", *rows]))
    source = {"manifest": {"path": str(photos / "list.csv"), "classes": ["warm", "cold"]}}
    assert preprocess(source=source)["dataset"]["classes"] == ["warm", "cold"]


def test_a_detector_for_a_class_that_was_left_out_stops_before_training(preprocess, photos):
    write_photos(photos, ["yellow"], range(2))
    with pytest.raises(UserError, match='"yellow" is too small'):
        preprocess("promote.detector={class: yellow, precision: 0.9, prevalence: 0.1}")
