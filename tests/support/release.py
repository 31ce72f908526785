"""A released commit's code, run in processes of its own, and a store that it wrote."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image

from imagepipeline_data.records import decode_example, read_records
from tests.support import collages, damage, tiny

REPOSITORY = Path(__file__).parents[2]
FIRST_RELEASE, SECOND_RELEASE = RELEASES = "dd5d8a5", "dd01702"
SOURCE_ROOTS = {
    "imagepipeline": "pipeline",
    "imagepipeline_airflow": "plugins",
    "imagepipeline_data": "preprocessing",
}
SECRET = "correct-horse-battery-staple"

# A metric hook changes no weight, and is called after each epoch. So the kill always lands in one place.
_KILLING_HOOK = """
import itertools, os, signal

epochs = itertools.count(1)


def kill(labels, probabilities):
    if str(next(epochs)) == os.environ.get("KILL_IN_EPOCH"):
        os.kill(os.getpid(), signal.SIGKILL)
    return 0.0
"""

_COMMAND_LOOP = """
import json, sys
from typer.testing import CliRunner
from imagepipeline.cli import app

for line in sys.stdin:
    done = CliRunner().invoke(app, json.loads(line), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    print(json.dumps(json.loads(done.stdout)), flush=True)
"""


@dataclass(frozen=True)
class Release:
    """A tree of the project's code, which runs on this interpreter and its libraries."""

    tree: Path

    @classmethod
    def unpack(cls, commit, folder):
        archived = subprocess.run(["git", "-C", REPOSITORY, "archive", commit], capture_output=True)
        if archived.returncode:
            raise LookupError(
                f"These tests run the code of the released commit {commit}, which git cannot find in "
                f"{REPOSITORY}. Use a clone with its history; `git fetch --unshallow` completes a shallow "
                f"one. Git says: {archived.stderr.decode().strip()}"
            )
        with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.4 added it.
            archive.extractall(folder)
        release = cls(folder)
        release.check_imports()
        return release

    def check_imports(self):
        """Fails if an installed copy of one of our packages hides this tree's."""
        for package, root in SOURCE_ROOTS.items():
            done = self.python("-c", f"import {package}; print({package}.__file__)")
            assert done.stdout.strip() == str(self.tree / root / package / "__init__.py"), done

    def _options(self, env=None):
        path = os.pathsep.join(str(self.tree / root) for root in SOURCE_ROOTS.values())
        return {"cwd": self.tree, "env": os.environ | (env or {}) | {"PYTHONPATH": path}, "text": True}

    def python(self, *arguments, env=None):
        """Runs the interpreter with this tree's packages. `env` adds to the environment."""
        return subprocess.run(
            [sys.executable, *map(str, arguments)], capture_output=True, **self._options(env)
        )

    @contextmanager
    def one_process(self):
        """Yields a function like `answer`, whose commands share a process and so one start of TensorFlow."""

        def answer(*arguments):
            print(json.dumps([*map(str, arguments), "--json"]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", _COMMAND_LOOP], **pipes, **self._options()) as process:
            yield answer

    def command(self, *arguments, env=None):
        """Runs this tree's command line, and returns the ended process."""
        return self.python("-m", "imagepipeline", *arguments, env=env)

    def answer(self, *arguments):
        """Returns what a command prints with `--json`. The command must succeed."""
        done = self.command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


TODAY = Release(REPOSITORY)


@dataclass(frozen=True)
class OldStore:
    """A store that a release wrote, with its inputs and with what that release said about it.

    The model `tiny` has two versions, and is rolled back to the first. `job` is what made the second, with 30
    more photos than the first. Both had one corrupt photo, and `SECRET` in `cluster.env`.

    The model `unfinished` has no version. Its one run, of `unfinished_job`, was killed in the fourth of six
    epochs. Left alone, it would have reached the weights of `tiny`'s second version.

    From the second release on, `SECRET` is in `params` too, and the model `collages` has one version:
    of several labels, in int8, with a named backbone and the default head.
    """

    commit: str
    release: Release
    answer: Callable
    """Runs a command of that release."""
    folder: Path
    """Holds the store and every input."""
    results: dict = field(default_factory=dict)
    """What `run` printed, by version."""
    predictions: dict = field(default_factory=dict)
    """What `predict` printed for `probes`, by model and version."""
    splits: dict = field(default_factory=dict)
    """The split of each picture of the second version, by SHA-1."""

    store = property(lambda self: self.folder / "store")
    photos = property(lambda self: self.folder / "photos")
    probes = property(lambda self: self.folder / "probes")
    job = property(lambda self: self.folder / "tiny.yaml")
    collages_job = property(lambda self: self.folder / "collages/tiny.yaml")
    unfinished_job = property(lambda self: self.folder / "unfinished.yaml")

    @property
    def unfinished_run(self):
        return min((self.store / "runs/unfinished").iterdir())

    def then(self, *arguments):
        """Returns the release's JSON answer to a command on this store."""
        return self.answer(*arguments, "--store", self.store)

    def now(self, *arguments):
        """Returns today's JSON answer to a command on this store."""
        done = damage.command(*arguments, "--json", "--store", self.store)
        assert done.code == 0, done
        return json.loads(done.stdout)

    def restore(self, original):
        """Replaces `folder` with a copy of `original`. It keeps its path, since a store records paths."""
        shutil.rmtree(self.folder)
        shutil.copytree(original, self.folder)


def splits_of(result):
    """Returns the split of each picture of a run's dataset, by SHA-1."""
    manifest = pq.read_table(Path(result["dataset"]["uri"]) / "manifest.parquet").to_pydict()
    return dict(zip(manifest["sha1"], manifest["split"], strict=True))


def stored_pictures(result):
    found = set()
    for shard in Path(result["dataset"]["uri"]).rglob("*.tfrecord*"):
        with shard.open("rb") as stream:
            found |= {decode_example(record)["image/encoded"][0] for _, record in read_records(stream)}
    assert len(found) == result["dataset"]["images"]
    return found


def readable_files_with(text, folder):
    """Returns the files that hold the text, and that another user could read."""
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return [file for file in files if file.stat().st_mode & 0o077 and text.encode() in file.read_bytes()]


def fill_store(old):
    params = {} if old.commit == FIRST_RELEASE else {"params": {"password": SECRET}}
    tiny.write_job(old.folder, cluster={"env": {"API_TOKEN": SECRET}}, **params)
    (old.photos / "red/corrupt.jpg").write_bytes((old.photos / "red/000.jpg").read_bytes()[:700])
    _write_probes(old.probes)

    old.results[1] = old.then("run", old.job)
    tiny.write_photos(old.photos, numbers=range(80, 90))
    old.results[2] = old.then("run", old.job)
    old.splits.update(splits_of(old.results[2]))
    for version, result in old.results.items():
        assert (result["version"], result["dataset"]["rejected"]) == (version, 1), result
        old.predictions["tiny", version] = old.then("predict", "tiny", old.probes, "--version", version)
    assert old.then("models", "rollback", "tiny", "--reason", "It was worse in use.")["version"] == 1
    _kill_a_run(old)
    if old.commit != FIRST_RELEASE:
        write_preset(old.collages_job.parent / "preset")
        model = {"backbone": "dinov2-small", "weights": "preset", "precision": "int8"}
        sections = {"name": "collages", "image": {"size": 56}, "model": model, "train": {}}
        collages.write_job(old.collages_job.parent, **sections, **params)
        assert old.then("run", old.collages_job)["version"] == 1
        old.predictions["collages", 1] = old.then("predict", "collages", old.probes)
    return old


def write_preset(folder):
    """Writes a very small DINOv2, which takes the default backbone's path through the code."""
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    shapes = {"image_shape": (56, 56, 3), "position_embedding_shape": (56, 56)}
    keras_hub.models.DINOV2Backbone(14, 1, 32, 2, 32, **shapes).save_to_preset(folder)
    keras_hub.layers.ImageConverter(scale=[1 / 64] * 3, offset=[-2] * 3).save_to_preset(folder)


def _write_probes(folder):
    """Writes pictures that lie between two classes, so that their scores show any change in a model."""
    folder.mkdir()
    for first, second in (("red", "green"), ("green", "blue"), ("blue", "red")):
        for percent in range(40, 61, 2):
            blend = Image.blend(tiny.picture(first, 0), tiny.picture(second, 0), percent / 100)
            blend.save(folder / f"{first}-{second}-{percent}.jpg", quality=92)


def _kill_a_run(old):
    (old.folder / "killing.py").write_text(_KILLING_HOOK)
    job = json.loads(old.job.read_text()) | {"code": ["killing.py"]}
    job["train"] |= {"metrics": ["killing:kill"], "checkpoints": {"every_epochs": 1}}
    old.unfinished_job.write_text(json.dumps(job))
    done = old.release.command("run", old.unfinished_job, "--store", old.store, env={"KILL_IN_EPOCH": "4"})
    assert f"ended with status {-signal.SIGKILL}" in done.stderr, done.stderr
    assert "Saved a checkpoint" in done.stderr
