"""Follows the README and the guides as they stand, and compares the output that they show."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from tests.support import siglip, tiny
from tests.support.reader import Reader
from tests.support.training import HOOKS

ROOT = Path(__file__).parents[3]
FLOWERS = {"daisy": "red", "roses": "green", "tulips": "blue", "dandelion": "yellow"}


def guide(name):
    return (ROOT / "docs/guides" / name).read_text()


def write_flowers(folder):
    """Writes colours in place of the guides' photos, and returns each one's true label by its `sha1`."""
    labels = {}

    def write(path, flower, number):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(photo := tiny.as_jpeg(tiny.picture(FLOWERS[flower], number)))
        labels[hashlib.sha1(photo).hexdigest()] = flower

    for flower, mistaken in {"daisy": "roses", "roses": "tulips", "tulips": "daisy"}.items():
        for number in range(120):
            write(f"flowers/{mistaken if number < 6 else flower}/{flower}{number}.jpg", flower, number)
        for number in range(200, 250):
            write(f"uploads/{flower}{number}.jpg", flower, number)
    for number in range(80):
        write(f"more/dandelion/{number}.jpg", "dandelion", number)
    write("new.jpg", "tulips", 300)
    return labels


def reader_in(folder, **site):
    """The site's defaults make the model tiny."""
    (folder / "site.yaml").write_text(json.dumps(site))
    environment = {
        "HOME": str(folder),
        "IMAGEPIPELINE_STORE": str(folder / "store"),
        "IMAGEPIPELINE_SITE": str(folder / "site.yaml"),
    }
    return Reader(folder / "work", environment, write_flowers(folder / "work"))


def test_the_guides_work_from_the_first_model_to_a_rollback(tmp_path):
    reader = reader_in(tmp_path, model={"factory": "training_hooks:under_our_head"}, code=[str(HOOKS)])
    reader.follow(guide("first-model.md"))
    assert "promoted as version 5" in reader.follow(guide("better-model.md"))
    assert "The current version of flowers is 4. It was 5." in reader.follow(guide("deploying.md"))
    assert (tmp_path / "work/served/model.onnx").exists()


def test_the_guide_to_starting_without_labels_ends_with_a_version(tmp_path):
    model = siglip.write_tiny(tmp_path / "siglip")
    colours = {flower: FLOWERS[flower] for flower in ("daisy", "roses", "tulips")}
    reader = reader_in(tmp_path, model=model, image={"size": tiny.SIZE}, descriptions=colours)
    (tmp_path / "work/uploads").rename(tmp_path / "work/unsorted")
    assert "promoted as version 1" in reader.follow(guide("from-names.md"))


def test_the_readme_works_as_pasted(tmp_path):
    """Its `make run` is the checkout's, with the backbone that `make test-guides` has fetched."""
    (tmp_path / ".venv").symlink_to(ROOT / ".venv")
    make = f"{shutil.which('make')} --directory={ROOT} --assume-old=.venv/.ready"
    (tmp_path / "make").write_text(f'#!/bin/sh\n[ "$1" = test ] || exec {make} "$@"\n')
    (tmp_path / "make").chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "IMAGEPIPELINE_STORE": str(tmp_path / ".imagepipeline"),
        "HF_HUB_CACHE": str(ROOT / ".cache/hub"),
        "HF_HUB_OFFLINE": "1",
    }
    printed = Reader(tmp_path, environment).follow((ROOT / "README.md").read_text())
    assert "seven.png\t7\t" in printed and "\n7\n" in printed
