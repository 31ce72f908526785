import json

import pytest

from imagepipeline.artifacts.decisions import Decision, Threshold
from imagepipeline.artifacts.versions import Version
from imagepipeline.inference import predict
from imagepipeline.inference.releases import Release
from imagepipeline_data.errors import UserError


def test_files_and_folders_come_back_in_order_with_the_bad_ones_reported(cli, uploads, monkeypatch):
    monkeypatch.chdir(uploads)
    given = ["page.jpg", "red 100.jpg", "absent.jpg", "empty.jpg", "deeper", "red 100.jpg", "page.jpg"]
    results = json.loads(cli("predict", "tiny", *given, "--json"))

    blues = [f"deeper/blue {number}.png" for number in range(100, 120)]
    assert [each["image"] for each in results] == [*given[:4], *blues, *given[5:]]
    assert [each.get("label") for each in results] == [None, "red", None, None, *["blue"] * 20, "red", None]
    assert results[2] == {"image": "absent.jpg", "error": "it does not exist"}
    assert "empty" in results[3]["error"]
    assert set(results[1]["scores"]) == {"red", "green", "blue"}
    assert sum(results[1]["scores"].values()) == pytest.approx(1)


def test_plain_output_has_one_line_for_each_picture_whatever_its_name(cli, uploads):
    odd = (uploads / "red 100.jpg").rename(uploads / "two\nlines [*].jpg")
    first, second = (
        line.split("\t") for line in cli("predict", "tiny", odd, uploads / "page.jpg").splitlines()
    )
    assert first[:2] == [json.dumps(str(odd)), "red"] and second[1] == "error"


def test_results_come_before_the_last_file_is_read(store, uploads, monkeypatch):
    read, read_pictures = [], predict.read_pictures
    monkeypatch.setattr(
        predict, "read_pictures", lambda rows: (read.append(1) or each for each in read_pictures(rows))
    )
    records = predict.list_files([str(uploads / "deeper")] * 20, store)
    release = Release.find("tiny", None, store.root.uri)
    assert next(predict.predict_files(release, records))["label"] == "blue"
    assert len(read) < 100 < len(records)


def test_a_detector_is_unsure_below_its_threshold(cli, uploads, monkeypatch):
    monkeypatch.setattr(
        Version, "decision", Decision(("blue", "green", "red"), Threshold(label="red", score=1.01))
    )
    results = json.loads(cli("predict", "tiny", uploads / "red 100.jpg", uploads / "deeper", "--json"))
    assert [each["label"] for each in results] == ["unsure", *["blue"] * 20]


def test_nothing_to_predict_or_to_predict_with_is_the_users_error(cli, uploads, tmp_path):
    (tmp_path / "bare").mkdir()
    for arguments, message in [
        (["tiny", tmp_path / "absent.jpg"], "absent.jpg does not exist"),
        (["tiny", tmp_path / "bare"], "no pictures in"),
        (["tiny", uploads / "page.jpg", uploads / "empty.jpg"], 'No picture could be read.*page.jpg"'),
        (["tini", uploads], 'Did you mean "tiny"'),
        (["tiny", uploads, "--version", 2], "no version 2"),
    ]:
        with pytest.raises(UserError, match=message):
            cli("predict", *arguments)
