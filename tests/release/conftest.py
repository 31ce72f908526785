import shutil

import pytest

from tests.support.release import FIRST_RELEASE, Release, build_store


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release.unpack(FIRST_RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def _built_once(release, tmp_path_factory):
    old = build_store(release, tmp_path_factory.mktemp("old"))
    return old, shutil.copytree(old.folder, tmp_path_factory.mktemp("original") / "old")


@pytest.fixture
def old(_built_once):
    """Gives the store and its inputs as the first release left them. A test may change both."""
    old, original = _built_once
    old.restore(original)
    return old
