import shutil

import pytest

from tests.promotion.conftest import Project
from tests.support import collages, tiny


@pytest.fixture(scope="session")
def first_version(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("collages"))
    collages.write_job(project.folder, preprocess=tiny.ONE_WORKER)
    return project, project.run()


@pytest.fixture
def project(first_version, tmp_path):
    return Project(shutil.copytree(first_version[0].folder, tmp_path / "project"))
