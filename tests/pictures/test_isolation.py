"""No known file crashes or hangs the decoder, so a start-up hook in the child makes some that do."""

import itertools
import subprocess
import sys

import psutil
import pytest

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.images.unreadable import UnreadableForNow
from tests.support.sources import photo

RECIPE = Recipe(size=(24, 32), resize="pad")
FAULTS = """
import ctypes, resource, signal
from PIL import Image

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print("a site's greeting", flush=True)
real_open = Image.open

def faulty_open(file, **options):
    if file.getvalue() == b"crash":
        ctypes.string_at(0)
    if file.getvalue() == b"hang":
        signal.pause()
    if file.getvalue() == b"huge":
        raise MemoryError
    return real_open(file, **options)

Image.open = faulty_open
"""


@pytest.fixture
def at_start(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return (tmp_path / "sitecustomize.py").write_text


def decoders():
    return [child for child in psutil.Process().children() if "images.child" in " ".join(child.cmdline())]


def test_results_come_in_order_and_equal_those_of_this_process():
    files, missing = [photo(number) for number in range(70)], UnreadablePicture("gone")
    first, bad, *rest = prepare_all([missing, b"", *files], RECIPE)
    assert first is missing
    assert str(bad) == "the file is empty"
    assert rest == [prepare(file, RECIPE) for file in files]


@pytest.mark.parametrize(
    ("file", "seconds", "reason"),
    [(b"crash", 60, "crashed (Segmentation"), (b"hang", 3, "hung for 3"), (b"huge", 60, "not enough memory")],
)
def test_a_crash_or_hang_costs_one_file(at_start, file, seconds, reason):
    at_start(FAULTS)
    before, bad, after = prepare_all([photo(0), file, photo(1)], RECIPE, hang_seconds=seconds)
    assert reason in str(bad)
    assert isinstance(bad, UnreadableForNow)
    assert [before, after] == [prepare(photo(number), RECIPE) for number in (0, 1)]


def test_a_child_killed_from_outside_costs_no_file():
    files = [photo(number) for number in range(70)]
    results = prepare_all(files, RECIPE)
    first = next(results)
    (child,) = decoders()
    child.kill()
    assert [first, *results] == [prepare(file, RECIPE) for file in files]


def test_a_child_that_cannot_start_blames_no_picture(at_start):
    at_start("import os; os._exit(3)")
    with pytest.raises(RetriableError, match="did not start"):
        list(prepare_all([photo(0)], RECIPE))


def test_an_endless_source_streams_and_leaves_no_child():
    results = prepare_all(itertools.repeat(photo(0)), RECIPE)
    next(results)
    assert decoders()
    results.close()
    assert not decoders()


def test_the_child_imports_nothing_heavy():
    code = "import sys, imagepipeline_data.images.child; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "pydantic", "pillow_heif", "resvg_py", "tifffile"} & set(modules)
