"""The pages of `score` and `compare`."""

import json
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from imagepipeline.cli import app
from tests.support import tiny
from tests.support.layout import assert_readable_at_any_width


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def uploads(tmp_path):
    (folder := tmp_path / "this week's uploads").mkdir()
    return folder


@pytest.fixture
def score(page, store, uploads):
    def score_and_open(*options):
        out = uploads.with_name("scores.csv")
        result = json.loads(
            command("score", "birds", uploads, "--out", out, "--store", store, "--json", *options)
        )
        page.goto(Path(result["page"]).as_uri())
        assert_readable_at_any_width(page)
        return page.locator("#verdict")

    return score_and_open


def test_only_enough_familiar_pictures_get_a_green_no_drift(page, score, uploads):
    tiny.write_photos(uploads, ["yellow"], range(1))
    verdict = score()
    expect(verdict.locator("h2")).to_have_text("Too few pictures to tell")
    expect(verdict).to_contain_class("wary")

    tiny.write_photos(uploads, ["green", "blue"], range(100, 130))
    expect(score().locator("h2")).to_have_text("No drift")
    expect(verdict).to_contain_class("good")
    shown = list(map(float, page.locator("#unfamiliar figure b").all_inner_texts()))
    assert 1 <= len(shown) < 10 and min(shown) > 0.95


def test_when_nothing_can_be_read_the_page_gives_the_reasons_and_no_answers(page, score, uploads):
    (uploads / "empty.jpg").touch()
    verdict = score("--set=preprocess.max_rejected=1")
    expect(verdict).to_contain_class("upset")
    expect(verdict).to_contain_text("1 picture could not be read.")
    expect(page.locator("#rejected tbody")).to_contain_text("empty.jpg")
    expect(page.locator("h2")).to_have_text(["Nothing was scored", "1 picture rejected"])


def test_drift_comes_with_the_source_the_file_the_rejects_and_a_command_that_runs(
    page, score, uploads, tmp_path, monkeypatch
):
    tiny.write_photos(uploads, ["yellow", "blue"], range(100, 110))
    (uploads / "a.jpg").touch()
    (uploads / "b.jpg").write_text("Gulls")
    verdict = score("--set=preprocess.max_rejected=0.5", "--set=cluster.env.TOKEN=hunter2")
    expect(verdict.locator("h2")).to_have_text("Drift")
    expect(page.locator("header")).to_contain_text(f"20 pictures of {uploads} into {tmp_path}/scores.csv")
    expect(verdict).to_contain_text("2 pictures could not be read")
    assert "hunter2" not in page.content()

    monkeypatch.chdir(tmp_path)
    program, *arguments = shlex.split(verdict.locator("pre").inner_text(), comments=True)
    command(*arguments)
    assert program == "imagepipeline" and "yellow/" in (tmp_path / "to_label.csv").read_text()


def test_compare_shows_its_costs_on_a_phone_and_pastes_its_set_values(page, trained, store):
    options = ("--set=train.epochs=3", "--vary=train.learning_rate=0.05,0.0001", "--store", store)
    page.goto(Path(command("compare", trained / "tiny.yaml", *options).split()[-1]).as_uri())
    assert_readable_at_any_width(page)
    expect(page.locator("#ranking [data-title='Seconds for 1,000']")).to_have_count(2)
    expect(page.locator("#paste pre").nth(1)).to_have_text(
        "--set train.epochs=3 --set train.learning_rate=0.05"
    )
