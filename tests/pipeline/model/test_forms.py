"""What `models export` writes, and what the other commands make of that folder."""

import functools
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms

import imagepipeline
from imagepipeline.runtime.libraries import onnxruntime
from imagepipeline_data.images.decode import pixels, prepare
from imagepipeline_data.images.recipe import Recipe
from tests.support import collages, tiny
from tests.support.damage import command, damage, overwrite
from tests.support.exports import (
    RECORDS,
    answer,
    assert_commands_answer,
    assert_holds_no_records,
    assert_onnx_is_int8,
    assert_same_answers,
    names_in,
)

JOBS = {
    "frozen": tiny.write_job,
    "int8": functools.partial(tiny.write_job, model={"json": "model.json", "precision": "int8"}),
    "labels": collages.write_job,
    "tuned": functools.partial(tiny.write_job, frozen=False),
}
ALL = "onnx,saved_model,keras"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives the folder with a kind of job, and with the store in which it has a version."""

    @functools.cache
    def trained(kind):
        folder = tmp_path_factory.mktemp(kind)
        assert imagepipeline.run(JOBS[kind](folder), store=folder / "store")["version"] == 1
        return folder

    return trained


@pytest.fixture(scope="module")
def exported(trained):
    @functools.cache
    def exported(kind, forms):
        folder = trained(kind)
        out = folder / f"[{forms}]"  # TensorFlow would take the brackets for a pattern.
        answer("models", "export", "tiny", out, "--forms", forms, "--store", folder / "store")
        return out

    return lambda kind, forms=ALL: exported(kind, forms)


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    """Pictures between two classes, whose scores show any change in a model."""
    folder = tmp_path_factory.mktemp("uploads")
    for percent in range(0, 101, 10):
        Image.blend(tiny.picture("red", 0), tiny.picture("green", 0), percent / 100).save(
            folder / f"{percent}.png"
        )
    return folder


@pytest.mark.parametrize("kind", JOBS)
def test_an_export_holds_no_picture_name_or_path(kind, trained, exported):
    assert (exported(kind) / "model.onnx").exists()
    assert_holds_no_records(exported(kind), trained(kind))


@pytest.mark.parametrize(
    ("kind", "forms"),
    [
        *((kind, ALL) for kind in JOBS),
        *(("frozen", "saved_model"), ("frozen", "keras"), ("int8", "keras"), ("tuned", "saved_model")),
    ],
)
def test_predict_and_score_give_the_versions_answers_for_its_folder(
    kind, forms, trained, exported, uploads, tmp_path
):
    expected = answer("predict", "tiny", uploads, "--store", trained(kind) / "store")
    assert_commands_answer(exported(kind, forms), uploads, expected, tmp_path / "another store")


def test_forms_chooses_the_files(exported):
    names = {"model.onnx", "model.keras", "saved_model"}
    assert names <= names_in(exported("frozen"))
    assert names & names_in(exported("frozen", "keras")) == {"model.keras"}


def test_the_records_come_when_asked_for_and_let_a_warm_start_begin(trained, exported, tmp_path):
    folder, full = trained("frozen"), tmp_path / "full"
    answer("models", "export", "tiny", full, "--with-records", "--forms=keras", "--store", folder / "store")
    assert names_in(full) >= RECORDS and "red/000.jpg" in (full / "attribution.csv").read_text()

    def warm_start(origin):
        return imagepipeline.run(
            folder / "tiny.yaml", [f"model.warm_start={origin}"], store=tmp_path / "store"
        )

    assert warm_start(full)["model"]["warm_start"] == {"loaded": 4, "skipped": 0}
    with pytest.raises(imagepipeline.UserError, match="--with-records"):
        warm_start(exported("frozen"))


@pytest.mark.parametrize(
    ("kind", "forms", "name"),
    [
        *(("frozen", ALL, name) for name in ("model.onnx", "version.json", "classifier.json", "novelty.npz")),
        *(("frozen", "saved_model", name) for name in ("backbone.onnx", "head.onnx")),
        ("frozen", "keras", "model.keras"),
        *(("int8", ALL, name) for name in ("int8/*.bin", "int8/*.xml", "int8/*.npz")),
    ],
)
@pytest.mark.parametrize("way", ["zeroed", "flipped"])
def test_a_damaged_export_is_refused_with_the_file_and_the_fix(
    kind, forms, name, way, exported, uploads, tmp_path
):
    folder = shutil.copytree(exported(kind, forms), tmp_path / "copy")
    [file] = folder.glob(name)
    size = file.stat().st_size
    damage(file, way) if way == "flipped" else overwrite(file, size // 4, bytes(min(4096, size // 2)))

    with pytest.raises(imagepipeline.UserError) as refusal:
        imagepipeline.load(folder)
    score = ("score", folder, uploads, "--out", tmp_path / "out.csv", "--store", tmp_path / "store")
    endings = [
        command(*each) for each in (("predict", folder, uploads), score, ("serve", folder, "--port=0"))
    ]
    assert [each.code for each in endings] == [2] * 3
    for message in (str(refusal.value), *(each.stderr for each in endings)):
        assert f"{file} is damaged" in message and "imagepipeline models export" in message


ONLY_THE_SERVE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "onnx", "tf2onnx", "onnxruntime", "nncf", "h5py"]))
from imagepipeline.cli import main
main()
"""


@pytest.mark.parametrize("kind", ["frozen", "int8"])
def test_a_host_without_the_train_extra_exports_a_folder_that_loads(kind, trained, uploads, tmp_path):
    store = trained(kind) / "store"
    arguments = ["models", "export", "tiny", tmp_path / "out", "--store", store, "--json"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", ONLY_THE_SERVE_EXTRA, *arguments]))
    assert result["forms"] == [] and all("`train` extra" in why for why in result["left_out"].values())
    expected = answer("predict", "tiny", uploads, "--store", store)
    assert_same_answers(answer("predict", tmp_path / "out", uploads), expected, 0)


def test_an_int8_versions_onnx_is_its_int8_network(exported, uploads):
    assert_onnx_is_int8(folder := exported("int8"))
    files = sorted(uploads.iterdir())
    batch = np.float32([pixels(prepare(file.read_bytes(), Recipe(size=tiny.SIZE)).jpeg) for file in files])
    found = onnxruntime().InferenceSession(folder / "model.onnx").run(None, {"pixels": batch})[0]
    model = imagepipeline.load(folder)
    expected = [[each["scores"][name] for name in model.classes] for each in model.predict(files)]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def profile_with_red_and_blue_swapped():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    return ImageCms.ImageCmsProfile(
        io.BytesIO(swapped.replace("sRGB".encode("utf-16-be"), bytes(8)))
    ).tobytes()


def test_a_form_that_gives_other_labels_is_left_out_with_the_reason(tmp_path, store):
    job, profile, out = tiny.write_job(tmp_path), profile_with_red_and_blue_swapped(), tmp_path / "out"
    for number in range(80):  # They look blue, and the SavedModel ignores the profile.
        tiny.picture("red", 100 + number).save(
            tmp_path / f"photos/blue/{number:03d}.jpg", icc_profile=profile
        )
    imagepipeline.run(job, store=store.root.uri)

    result = answer("models", "export", "tiny", out, "--store", store.root)

    assert result["forms"] == ["onnx", "keras"] and not (out / "saved_model").exists()
    reason = result["left_out"]["saved_model"]
    assert "original test pictures, and 99% must agree" in reason
    card = (out / "MODEL_CARD.md").read_text()
    assert reason in card and "tf.saved_model.load" not in card
