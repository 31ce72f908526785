import shutil

import pytest

from tests.support.release import RELEASES, OldStore, Release, fill_store


@pytest.fixture(scope="session", params=RELEASES)
def commit(request):
    return request.param


@pytest.fixture(scope="session")
def release(commit, tmp_path_factory):
    return Release.unpack(commit, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def _built_once(commit, release, tmp_path_factory):
    with release.one_process() as answer:
        old = fill_store(OldStore(commit, release, answer, tmp_path_factory.mktemp("old")))
        yield old, shutil.copytree(old.folder, tmp_path_factory.mktemp("original") / "old")


@pytest.fixture
def old(_built_once):
    """Gives the store and its inputs as a release left them. A test may change both."""
    old, original = _built_once
    old.restore(original)
    return old


def pytest_collection_modifyitems(items):
    """Drops the cases that do not apply to a release, since a skip would count as a failure."""

    def applies(item):
        only = item.get_closest_marker("only_of")
        return not only or item.callspec.params["commit"] in only.args

    items[:] = filter(applies, items)


def pytest_configure(config):
    config.addinivalue_line("markers", "only_of(*commits): the releases that a test is about")
