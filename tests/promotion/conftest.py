import json
import shutil

import pytest
from typer.testing import CliRunner

from imagepipeline.artifacts.registry import Registry
from imagepipeline.cli import app
from imagepipeline.model.network import shared_model
from imagepipeline.stages import result_of, run_stage
from imagepipeline_data.storage import Store
from tests.support import damage, stores, tiny
from tests.support.promoters import day, evaluated
from tests.support.training import SOLVED


class Project:
    """A job with its own photos, and a store in which it is at version 1, as of the 10th."""

    def __init__(self, folder, store=None):
        self.folder, self.job, self.photos = folder, folder / "tiny.yaml", folder / "photos"
        self.store = Store.at(store or folder / "store")
        self.registry = Registry(self.store, "tiny")

    def evaluated(self, *overrides, as_of=None):
        return evaluated(self.job, self.store, *overrides, as_of=as_of)

    def run(self, *overrides, as_of=None):
        run = self.evaluated(*overrides, as_of=as_of)
        return result_of(run, run.result("evaluate"), run_stage(run, "promote"))

    def give_the_model_outputs(self, count):
        tiny.write_model_json(self.folder / "model.json", count)

    def command(self, *arguments):
        arguments = [*map(str, arguments), "--store", self.store.root.uri]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    def attempt(self, *arguments):
        """The exit code and both outputs."""
        shared_model.cache_clear()
        return damage.command(*arguments, "--store", self.store.root)

    def file(self, pattern):
        [found] = stores.glob(self.store.root, pattern)
        return found

    def version_folder(self, number):
        return self.store / self.registry.history().promotions[number].folder

    def json(self, *arguments):
        return json.loads(self.command(*arguments, "--json"))


@pytest.fixture(scope="session")
def _first_version(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first-version"))
    tiny.write_job(project.folder, preprocess=tiny.ONE_WORKER)
    assert project.run(as_of=day(10))["version"] == 1
    return project.folder


@pytest.fixture
def copy_of(place_for_a_store, tmp_path):
    def copy_of(original):
        folder = shutil.copytree(original, tmp_path / "project", ignore=shutil.ignore_patterns("store"))
        return Project(folder, stores.copy(original / "store", place_for_a_store(folder / "store")).uri)

    return copy_of


@pytest.fixture
def project(_first_version, copy_of):
    return copy_of(_first_version)


@pytest.fixture(scope="session")
def _first_solved_version(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first-solved-version"))
    tiny.write_job(project.folder, preprocess=tiny.ONE_WORKER, **SOLVED)
    assert project.run(as_of=day(10))["version"] == 1
    return project.folder


@pytest.fixture
def solved(_first_solved_version, copy_of):
    """The same with a head that is solved for, as the default one is."""
    return copy_of(_first_solved_version)
