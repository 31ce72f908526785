"""Where the files give the class away, the verdict says so first."""

import html
import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_digits

from imagepipeline.gate.shortcuts import find_shortcuts
from imagepipeline_data.images.decode import prepare
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.sources.labelling import ONE_LABEL, SEVERAL_LABELS
from tests.support import photos, tiny
from tests.support.sources import encoded
from tests.support.verdicts import beside_report

WARNING = "The score may be of the source and not the subject"


def pictures(labels, seed=0, predicted=None, **of_a):
    """Files of mixed kinds, but for those with the label `a`, which have the traits given."""
    random, count = np.random.default_rng(seed), len(labels)
    traits = {
        "format": random.choice(["JPEG", "WEBP"], count, p=[0.9, 0.1]),
        "width": random.choice([320, 500, 640], count),
        "height": random.choice([240, 333, 375], count),
        "compression": random.choice([369, 736, 1109], count),
        "border": random.choice(["----", "4---"], count, p=[0.8, 0.2]),
    }
    is_a = np.array(["a" in label.split(";") for label in labels])
    traits |= {name: np.where(is_a, value, traits[name]) for name, value in of_a.items()}
    split = random.choice(["train", "validation", "test"], count, p=[0.7, 0.15, 0.15])
    return pa.table({"label": labels, "predicted": predicted or labels, "split": split, **traits})


def found(table, classes="abcd", labelling=ONE_LABEL):
    return {each.label: each.cues for each in find_shortcuts(table, list(classes), labelling)}


@pytest.mark.parametrize(
    ("traits", "cues"),
    [
        ({"format": "PNG"}, ["format"]),
        ({"border": "0000"}, ["border"]),
        ({"width": 500, "height": 334}, ["size in pixels", "shape"]),
        ({"compression": 3688}, ["JPEG quality"]),
    ],
    ids=["format", "border", "size", "quality"],
)
def test_one_class_from_another_source_is_found_by_its_cue(traits, cues):
    assert found(pictures(list("abcd") * 100, **traits)) == {"a": cues}


def test_it_is_found_among_several_labels_and_unknown_ones_do_not_count():
    table = pictures(["a;b", "a", "b", ";"] * 60, format="PNG")
    unknown = pictures(["?a;b"] * 200, predicted=["a;b"] * 200).drop_columns("format")
    unknown = unknown.append_column("format", pa.repeat("PNG", 200)).select(table.column_names)
    assert found(pa.concat_tables([table, unknown]), "ab", SEVERAL_LABELS) == {"a": ["format"]}


def test_a_cue_counts_only_if_it_comes_near_the_model():
    labels, formats = list("ab") * 300, ["PNG"] * 360 + ["JPEG"] * 240
    assert not found(pictures(labels, format=formats))
    assert "a" in found(pictures(labels, predicted=labels[:480] + list("ba") * 60, format=formats))


@pytest.mark.parametrize(("classes", "each"), [("ab", 12), ("ab", 100), ("abcdefghijklmnop", 12)])
def test_luck_is_no_shortcut_even_beside_a_model_that_guesses(classes, each):
    labels = list(classes) * each
    assert not any(found(pictures(labels, seed, sorted(labels)), classes) for seed in range(30))


def of_files(files, labels):
    rows = pa.Table.from_pylist([prepare(file, Recipe(size=32)).traits._asdict() for file in files])
    return pa.table(pictures(labels).to_pydict() | rows.to_pydict())


def test_a_simple_subject_is_no_shortcut_though_its_files_are_small_but_a_coarser_jpeg_is():
    digits = load_digits(n_class=2)
    labels = [str(digit) for digit in digits.target]
    scans = [Image.fromarray(np.uint8(ink * 15)).resize((32, 32)) for ink in digits.images]
    framed = [ImageOps.expand(scan, 8) for scan in scans]

    def saved(picture, kind, **options):
        picture.save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    assert not found(of_files([saved(each, "PNG") for each in framed], labels), "01")
    qualities = 95 - 40 * digits.target
    coarser = [saved(each, "JPEG", quality=int(q)) for each, q in zip(framed, qualities, strict=True)]
    table = of_files(coarser, labels)
    assert found(table, "01") == {"0": ["JPEG quality"], "1": ["JPEG quality"]}
    unrecorded = pa.array(table["compression"].to_numpy(), mask=digits.target == 0)
    assert not found(table.drop_columns("compression").append_column("compression", unrecorded), "01")


def test_the_border_is_that_of_the_whole_picture_whatever_the_crop_keeps():
    def border(picture):
        return prepare(encoded(picture), Recipe(size=32)).traits.border

    assert border(scene := photos.scene(0)) == "----"
    assert border(ImageOps.expand(scene, (24, 0), "black")) == "-0-0"
    assert border(ImageOps.expand(scene, 12, "white")) == "4444"


def test_the_verdict_the_report_and_the_card_say_it_first_and_the_model_is_promoted(solved):
    assert WARNING not in " ".join(solved.registry.verdicts()[0].reasons)
    assert WARNING.encode() not in (solved.version_folder(1) / "MODEL_CARD.md").read_bytes()
    for number, file in enumerate(sorted(solved.photos.glob("red/*"))):
        tiny.picture("red", number).save(file, "PNG")

    result = solved.run("name=mixed")

    summary, figures, *_ = result["verdict"]["reasons"]
    assert summary.startswith(WARNING) and "format" in summary and 'the class "red"' in summary
    assert result["version"] == 1 and "promoted as version 1" in summary and "with 0 false alarms" in figures
    assert f'"summary">{WARNING}' in html.unescape(beside_report(result, "report.html").read_text())
    card = solved.file("registry/mixed/versions/*/MODEL_CARD.md").read_bytes().decode()
    assert card.startswith(f"# mixed\n\n**{WARNING}")
