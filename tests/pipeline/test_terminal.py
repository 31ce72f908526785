import re

import pytest
from typer.testing import CliRunner

from imagepipeline.cli import app
from imagepipeline_data.errors import counted
from tests.support import tiny


def test_the_release_is_printed():
    assert re.fullmatch(r"imagepipeline \d+\.\d+\S*\n", CliRunner().invoke(app, ["--version"]).stdout)


@pytest.mark.parametrize("command", ["", "run", "stage", "compare", "score", "gc", "models"])
def test_help_has_an_example_and_whole_words(command):
    text = CliRunner().invoke(app, [*command.split(), "--help"]).stdout
    assert "<bool>" not in text and f"imagepipeline {command}" in text.partition("Examples:")[2]
    assert command != "run" or {"preprocess,", "train,", "evaluate,"} <= set(text.split())


def test_quiet_and_verbose_go_on_either_side_of_the_command(tmp_path):
    photos = tiny.write_photos(tmp_path / "photos", numbers=range(2))

    def log(before=(), after=()):
        done = tiny.imagepipeline(
            *before, "run", photos, "--until=ingest", "--store", tmp_path / "store", *after
        )
        assert done.returncode == 0 and "Time" in done.stdout
        return done.stderr

    usual = log()
    assert "Found 6 pictures" in usual and "Stage ingest took" in usual and "The run is" not in usual
    assert log(after=["--quiet"]) == "" and "The run is" in log(before=["--verbose"])


def test_one_of_a_thing_is_not_plural():
    assert [counted(1, "class", "is/are"), counted(1200, "class", "is/are")] == [
        "1 class is",
        "1,200 classes are",
    ]
