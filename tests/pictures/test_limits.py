"""Each refusal comes in a process whose memory is capped far below what the input would take."""

import json
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from tests.support.sources import encoded, write_files

CAPPED = """
import json, resource, sys
from pathlib import Path

import psutil

from imagepipeline.spec import load_job
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.child import raise_pillows_limits
from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.sources.catalogue import list_source
from imagepipeline_data.sources.listing import Request
from imagepipeline_data.storage import Store

def attempt(path):
    if path.suffix in (".png", ".jpg", ".svg"):
        return str(len(prepare(path.read_bytes(), load_job("ordinary").image).jpeg))
    records = list_source(load_job(str(path)).source, Request(Store.at("store"), "x", 32)).records
    return " ".join(records["error"].drop_null().to_pylist())

raise_pillows_limits()
attempt(Path("ordinary"))  # Threads reserve their stacks before the cap is set.
cap = psutil.Process().memory_info().data + (400 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
answers = {}
for path in Path("inputs").iterdir():
    try:
        answers[path.name] = attempt(path)
    except (UserError, UnreadablePicture) as error:
        answers[path.name] = str(error)
print(json.dumps(answers))
"""


def png_claiming(width, height):
    small = encoded(Image.new("RGB", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    folder = tmp_path_factory.mktemp("limits")
    write_files(folder / "ordinary", ["a/1.jpg", "b/2.jpg"])
    inputs = write_files(folder / "inputs", ["huge-file/a/1.jpg", "huge-file/b/2.jpg"])
    for name in ("huge-file/b/3.jpg", "huge.yaml"):
        with (inputs / name).open("wb") as sparse:
            sparse.truncate(4 << 30)
    (inputs / "over.png").write_bytes(png_claiming(16_000, 16_000))
    (inputs / "far-over.png").write_bytes(png_claiming(100_000, 100_000))
    (inputs / "under.png").write_bytes(png_claiming(15_000, 15_000))
    missing = "".join(f"{n}.jpg,{n}\n" for n in range(10_000))
    (inputs / "classes.csv").write_text(f"path,label\nhuge-file/a/1.jpg,a\n{missing}")
    aliases = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12)]
    (inputs / "aliases.yaml").write_text("\n".join(["k0: &k0 x", *aliases]))
    (inputs / "nested.yaml").write_text("source: " + "[" * 5000)
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
    (inputs / "entities.svg").write_text(f'<!DOCTYPE svg [<!ENTITY e0 "x">{entities}]><svg>&e11;</svg>')
    return json.loads(subprocess.check_output([sys.executable, "-c", CAPPED], cwd=folder))


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("over.png", "16000 x 16000 pixels, over the limit of 250,000,000"),
        ("far-over.png", "limit of 250,000,000"),
        ("under.png", "not enough memory"),
        ("entities.svg", "well-formed SVG"),
        ("huge-file", "over the limit of 256 MiB"),
        ("classes.csv", "10,001 classes"),
        ("huge.yaml", "limit of 1 MiB"),
        ("aliases.yaml", "limit of 200,000 values"),
        ("nested.yaml", "nested too deeply"),
    ],
)
def test_past_a_limit_comes_a_refusal(answers, name, refusal):
    assert refusal in answers[name]
