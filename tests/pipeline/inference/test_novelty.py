import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import imagepipeline
from imagepipeline.artifacts.decisions import Unknown
from imagepipeline.inference.drift import Tally
from imagepipeline.packaging.card_example import pixels_of
from imagepipeline.runtime.libraries import onnxruntime
from imagepipeline.training.novelty import fit_novelty, ranked_among
from tests.support import tiny

NEW = range(100, 120)


def clusters(random, count, width=200):
    """Three classes that vary a lot along ten directions, and little along the others."""
    labels = np.arange(count) % 3
    spread = np.where(np.arange(width) < 10, 1, 0.05)
    features = 5 * np.eye(width)[20 + labels] + random.normal(size=(count, width)) * spread
    return features.astype("float32"), labels


def fitted(random, train=600, validation=200):
    features, labels = clusters(random, validation)
    novelty = fit_novelty(*clusters(random, train))
    return ranked_among(novelty, novelty.distances(features), np.bincount(labels)), features


def test_novelty_is_the_share_of_validation_that_looks_more_familiar():
    novelty, validation = fitted(np.random.default_rng(0))
    distances = novelty.distances(validation)
    assert novelty(validation) == pytest.approx((distances[:, None] > distances).mean(axis=1), abs=0.016)
    assert novelty(np.full((1, 200), np.nan, "float32")) == 1


def test_a_step_in_a_direction_that_no_class_takes_is_novel_and_a_longer_usual_one_is_not():
    novelty, _ = fitted(np.random.default_rng(0))
    centre, usual, unusual = np.eye(200, dtype="float32")[[20, 0, 100]]
    assert novelty(np.stack([5 * centre + 2.5 * usual, 5 * centre + 2 * unusual])).round(1).tolist() == [0, 1]


def test_what_is_stored_does_not_grow_with_the_pictures():
    random = np.random.default_rng(0)
    assert len(fitted(random, 30, 9)[0].encode()) == len(fitted(random, 3000, 2000)[0].encode())


@pytest.mark.parametrize("validated", [30, 225, 3000])
def test_familiar_batches_seldom_drift_however_small_validation_is(validated):
    random = np.random.default_rng(0)

    def drifts(foreign):
        landmarks, tally = np.sort(random.random(validated)), Tally(validated)
        tally.add(landmarks.searchsorted(random.random(500) + (np.arange(500) < foreign)) / validated)
        return tally.has_drifted

    assert np.mean([drifts(0) for _ in range(300)]) < 0.02
    assert np.mean([drifts(50 if validated > 30 else 200) for _ in range(100)]) > 0.95


def test_the_word_for_unknown_is_never_a_class():
    assert Unknown.among(["Unknown", "cat"], 0.9).label == "(unknown)"


def test_score_tells_a_foreign_folder_from_a_familiar_one(cli, tmp_path):
    def score(name, colours):
        folder = tiny.write_photos(tmp_path / name, colours, NEW)
        return json.loads(cli("score", "tiny", folder, "--out", tmp_path / "out.csv", "--json"))

    familiar = score("familiar", ["red", "blue"])
    assert familiar["drift"] is False and familiar["novel"] < 0.2
    assert [(row["label"], row["share"]) for row in familiar["classes"]] == [
        ("blue", 0.5),
        ("red", 0.5),
        ("green", 0),
    ]
    assert sum(row["validation"] for row in familiar["classes"]) == pytest.approx(1)

    mixed = score("mixed", ["red", "yellow"])
    assert mixed["drift"] is True and 0.5 <= mixed["novel"] < 0.7
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    predicted = imagepipeline.load("tiny", store=tmp_path / "store").predict(
        tmp_path / "mixed" / row["key"] for row in rows
    )
    assert [float(row["novelty"]) for row in rows] == [each["novelty"] for each in predicted]
    page = Path(mixed["page"]).read_text()
    assert "<h2>Drift</h2>" in page and page.count("<figure>") == round(40 * mixed["novel"])
    assert "DRIFT" in cli("score", "tiny", tmp_path / "mixed", "--out", tmp_path / "out.csv")


def test_the_gate_counts_unknown_as_a_miss(job, store):
    result = imagepipeline.run(job, ["promote.unknown=0.5"], store=store.root.uri)
    assert result["metrics"]["accuracy"] < 0.8 and result["work"]["embedded"] == 0
    assert not result["verdict"]["promoted"] and "unknown answer" in " ".join(result["verdict"]["reasons"])
    assert 'title="unknown"' in Path(result["report"]).read_text()


def test_every_form_of_a_fine_tuned_version_gives_one_novelty_and_says_unknown(cli, job, store, tmp_path):
    import tensorflow as tf

    settings = ["name=tuned", "train.fine_tune={epochs: 1}", "train.keep=last", "promote.unknown=0.98"]
    assert imagepipeline.run(job, settings, store=store.root.uri)["version"] == 1
    cli("models", "export", "tuned", out := tmp_path / "out")
    files = sorted(tiny.write_photos(tmp_path / "new", ["red", "yellow"], NEW[:6]).rglob("*.jpg"))
    model = imagepipeline.load(out)
    assert model.release.classifier.backbone_key is None
    labels, novelties = ([each[key] for each in model.predict(files)] for key in ("label", "novelty"))
    assert labels[6:] == ["unknown"] * 6 and labels[:6].count("red") >= 5 and len(set(novelties)) > 2

    cli("score", "tuned", tmp_path / "new", "--out", tmp_path / "out.csv")
    assert [row["label"] for row in csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))] == labels
    saved = tf.saved_model.load(str(out / "saved_model"))
    served = saved.signatures["serving_default"](image_bytes=[file.read_bytes() for file in files])
    assert [label.decode() for label in served["label"].numpy()] == labels
    pixels = np.stack([pixels_of(str(file), tiny.SIZE, tiny.SIZE, 3, "crop") for file in files])
    (by_onnx,) = onnxruntime().InferenceSession(out / "model.onnx").run(["novelty"], {"pixels": pixels})
    for found in (served["novelty"].numpy(), by_onnx):  # Their decoders differ a little from ours.
        assert found == pytest.approx(novelties, abs=0.12)
    assert "Above 0.98 the answer is `unknown`" in (out / "MODEL_CARD.md").read_text()
