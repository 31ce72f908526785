"""One browser, and one store in which "birds" has two versions and long class names."""

import shutil

import pytest

import imagepipeline
from tests.support import tiny
from tests.support.layout import DESKTOP
from tests.support.pages_server import chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=DESKTOP) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


@pytest.fixture(scope="session")
def classes():
    return {
        "red": "<b>Great_spotted_woodpecker_of_the_northern_forests_in_winter",
        "green": "Yellowhammer of the hedgerows",
        "blue": "blue",
    }


@pytest.fixture(scope="session")
def trained(tmp_path_factory, classes):
    """The folder of the job, its photos and its store."""
    folder = tmp_path_factory.mktemp("trained")
    job = tiny.write_job(folder, name="birds", preprocess=tiny.ONE_WORKER)
    for colour, name in classes.items():
        (folder / "photos" / colour).rename(folder / "photos" / name)
    for epochs in (6, 7):
        imagepipeline.run(job, [f"train.epochs={epochs}"], store=folder / "store")
    return folder


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained / "store", tmp_path / "store")
