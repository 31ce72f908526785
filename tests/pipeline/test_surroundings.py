"""What a run does to the machine and the program around it, and what it says when they are in its way."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import imagepipeline
from imagepipeline_data import pictures, progress
from imagepipeline_data.beam import decoding
from imagepipeline_data.splits import duplicates
from tests.support import tiny

STOPPED_WHILE_PACKAGING = """
import signal
from imagepipeline.cli import main
from imagepipeline_data.storage import Location

copy_to = Location.copy_to
Location.copy_to = lambda source, target: (
    signal.raise_signal(signal.SIGTERM) if target.name == "head.onnx" else copy_to(source, target)
)
main()
"""

PILLOW_AROUND_A_RUN = """
import sys
from PIL import Image, ImageFile, PngImagePlugin

def settings():
    return Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, ImageFile.LOAD_TRUNCATED_IMAGES

before = settings()
import imagepipeline
assert imagepipeline.run(sys.argv[1], store=sys.argv[2])["version"] == 1
assert settings() == before
"""


@pytest.fixture
def job(tmp_path):
    return tiny.write_job(tmp_path)


def test_the_python_api_leaves_pillows_settings_alone(job, store):
    done = subprocess.run(
        [sys.executable, "-c", PILLOW_AROUND_A_RUN, job, store.root.uri], capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_a_run_that_gets_sigterm_leaves_nothing_in_tmpdir(job, store, tmp_path):
    (tmpdir := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmpdir)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    arguments = ["run", job, "--store", store.root.uri]
    stopped = [sys.executable, "-c", STOPPED_WHILE_PACKAGING, *arguments]
    assert subprocess.run(stopped, env=environment, capture_output=True).returncode == 130
    assert list(tmpdir.rglob("*")) == []


def test_a_command_removes_its_own_temporary_folder_and_no_other(store, tmp_path):
    script = (
        "import tempfile, imagepipeline.startup as s; s.tune_process(); print(tempfile.mkdtemp()); input()"
    )
    (tmpdir := tmp_path / "tmp").mkdir()
    options = {"env": os.environ | {"TMPDIR": str(tmpdir)}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], **options, **pipes) as killed:
        folder = Path(killed.stdout.readline().strip())
        killed.kill()  # From here, that cannot be told from a live process on another host.
    assert (
        tiny.imagepipeline("models", "show", "none", "--store", store.root, env=options["env"]).returncode
        == 2
    )
    assert list(tmpdir.iterdir()) == [folder.parent] and folder.exists()


def test_a_pipe_among_the_pictures_is_a_reject(job, store):
    os.mkfifo(job.parent / "photos/red/p.jpg")
    dataset = imagepipeline.run(job, store=store.root.uri, until="preprocess")["dataset"]
    [reject] = pq.read_table(f"{dataset['uri']}/rejected.parquet").to_pylist()
    assert reject["key"] == "red/p.jpg" and "pipe" in reject["reason"]


def test_a_limit_on_virtual_memory_is_named(job, store):
    imagepipeline.run(job, store=store.root.uri, until="preprocess")
    command = [
        "bash",
        "-c",
        'ulimit -v 2000000; exec "$@"',
        "-",
        *tiny.command("run", job, "--store", store.root),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Lift `ulimit -v`" in done.stderr, done.stderr


def test_a_name_too_long_for_a_folder_is_refused(job, store):
    with pytest.raises(imagepipeline.UserError, match="bytes"):
        imagepipeline.run(job, [f"name={'𠀀' * 80}"], store=store.root.uri)


def test_a_slow_step_says_what_it_is_doing(job, store, monkeypatch, caplog):
    def slowly(*arguments, search=duplicates._candidates):
        while "for near-duplicates" not in caplog.text:
            time.sleep(0.01)
        return search(*arguments)

    caplog.set_level("INFO")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.2)
    monkeypatch.setattr(duplicates, "_candidates", slowly)
    imagepipeline.run(job, store=store.root.uri, until="preprocess")
    assert "Still searching 240 pictures for near-duplicates" in caplog.text


def test_a_file_that_would_not_decode_is_tried_again_after_an_upgrade(job, store, monkeypatch):
    def decoded():
        return imagepipeline.run(job, store=store.root.uri, until="preprocess")["work"]["decoded"]

    (job.parent / "photos/red/odd.jpg").write_text("A format that Pillow has yet to learn")
    assert [decoded(), decoded()] == [241, 0]
    for module in (pictures, decoding):
        monkeypatch.setattr(module, "decoders", lambda: "later releases")
    assert [decoded(), decoded()] == [1, 0]
