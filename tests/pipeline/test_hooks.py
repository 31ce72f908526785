import json
import os

import pytest

from imagepipeline.hooks import code_key, forget_code, load_hook
from imagepipeline.spec import parse_job
from tests.support import forks, tiny


@pytest.mark.parametrize("listed", [True, False])
def test_editing_a_hook_changes_its_key_without_importing_it(tmp_path, monkeypatch, listed):
    (tmp_path / "my_nets").mkdir()
    (tmp_path / "my_nets" / "__init__.py").write_text("raise RuntimeError")
    if not listed:
        monkeypatch.syspath_prepend(tmp_path)
    job = parse_job({"name": "m", "source": {"folder": "."}, "code": ["my_nets"] * listed}, base=tmp_path)

    def key_after(text):
        (tmp_path / "my_nets" / "small.py").write_text(text)
        return code_key(job, ["my_nets.small:build"])

    assert key_after("one") == key_after("one") != key_after("two")


def test_two_jobs_in_one_process_each_get_their_own_module(tmp_path):
    for answer in ("first", "second"):
        (tmp_path / answer).mkdir()
        (tmp_path / answer / "mine.py").write_text(f"def hook(): return {answer!r}")
        job = parse_job({"name": "m", "source": {"folder": "."}, "code": ["mine.py"]}, base=tmp_path / answer)
        forget_code(job)
        assert load_hook(job, "train.loss", "mine:hook")() == answer
    forget_code(job)


FACTORY = """
import keras
from my_widths import WIDTH

def build(shape, classes):
    hidden = [keras.layers.Conv2D(WIDTH, 3), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(shape), *hidden, keras.layers.Dense(classes)])
"""


def test_editing_what_an_installed_hook_imports_builds_the_model_again(tmp_path, store, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "my_factory.py").write_text(FACTORY)
    job = tiny.write_job(tmp_path, model={"factory": "my_factory:build"})

    def width_after(text):
        (tmp_path / "my_widths.py").write_text(text)
        arguments = ("run", job, "--store", store.root, "--until", "export", "--json")
        done = forks.imagepipeline(*arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["model"]["feature_width"]

    assert [width_after("WIDTH = 4"), width_after("WIDTH = 16")] == [4, 16]
