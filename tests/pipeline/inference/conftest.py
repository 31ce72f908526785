import shutil

import pytest

import imagepipeline
from imagepipeline_data.storage import Store
from tests.support import tiny


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The tiny job, run once into the store beside it."""
    job = tiny.write_job(tmp_path_factory.mktemp("trained"), preprocess=tiny.ONE_WORKER)
    assert imagepipeline.run(job, store=job.parent / "store")["version"] == 1
    return job


@pytest.fixture
def store(job, tmp_path):
    """A store of this test's own, in which the model "tiny" has one version."""
    return Store.at(shutil.copytree(job.parent / "store", tmp_path / "store"))


@pytest.fixture
def uploads(tmp_path):
    """Forty new pictures without labels, named after their colour, among three that cannot be scored."""
    folder = tmp_path / "uploads"
    (folder / "deeper").mkdir(parents=True)
    for number in range(100, 120):
        tiny.picture("red", number).save(folder / f"red {number}.jpg")
        tiny.picture("blue", number).save(folder / "deeper" / f"blue {number}.png")
    (folder / "empty.jpg").touch()
    (folder / "page.jpg").write_text("<html>Not found</html>")
    (folder / "zz link.jpg").symlink_to("nowhere")
    return folder


@pytest.fixture
def cli(store):
    """Runs a command in this process, and returns its standard output."""
    from typer.testing import CliRunner

    from imagepipeline.cli import app

    def cli(*arguments):
        arguments = [*map(str, arguments), "--store", store.root.uri]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return cli
