import shutil

import pytest

import imagepipeline
from tests.support import tiny
from tests.support.serving import serving


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with a store in which "tiny" has two versions, and an export of the second."""
    folder = tmp_path_factory.mktemp("trained")
    job = tiny.write_job(folder)
    (folder / "photos/red").rename(folder / "photos/<b>red")
    for epochs in (6, 7):
        imagepipeline.run(job, [f"train.epochs={epochs}"], store=folder / "store")
    tiny.imagepipeline(
        "models", "export", "tiny", folder / "exported", "--store", folder / "store", check=True
    )
    return folder


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained / "store", tmp_path / "store")


@pytest.fixture(scope="session")
def files(trained):
    return sorted(tiny.write_photos(trained / "new", numbers=range(100, 107)).rglob("*.jpg"))


@pytest.fixture(scope="session")
def server(trained, tmp_path_factory):
    limits = ("--max-megabytes=1", "--max-pictures=32", "--max-requests=8")
    with serving(tmp_path_factory.mktemp("server"), trained / "exported", *limits) as started:
        yield started
