"""Random input for the parsers that are our own. Each may refuse it, and none may crash or hang.

`make fuzz` runs each for FUZZ_MINUTES. A failure prints its seed, and FUZZ_SEED starts there.
"""

import itertools
import json
import os
import random
import shutil
import signal
import time
from contextlib import suppress

import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.images.progressive import without_fine_detail
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.images.scans import segments
from imagepipeline_data.records import encode_example, frame
from imagepipeline_data.storage import Store
from tests.support import photos
from tests.support.sources import contents, encoded, listed, photo

HANG_SECONDS = 30
PHOTO = photo(0)
JPEGS = [
    encoded(photos.scene(0, size), **options)
    for size in ((40, 30), (520, 520))
    for options in ({}, {"progressive": True}, {"restart_marker_rows": 1})
]
FEATURES = [
    {"image/encoded": PHOTO, "image/class/text": b"cat", "image/key": b"k"},
    {"image_raw": bytes(range(48)), "height": 4, "width": 4, "depth": 3, "label": 1},
]
TASK = {"data": {"image": "/data/upload/1.jpg"}, "annotations": [{"result": [{"value": {"choices": ["a"]}}]}]}
SHEETS = [
    "path,label,weight,split,group\n1.jpg,a,1,train,g\na/1.jpg,b,,,\n",
    "filename, a, b\n1.jpg, 1, 0\n2.jpg, 0, 1\n",
    "id,breed\n1,pug\n2,husky\n",
    "1.jpg 0\na/1.jpg 1\n",
    "file_name,kind\n" + "1.jpg,a\n2.jpg,b\n" * 3,
    'annotation_id,choice,image,lead_time\n1,"{""choices"": [""a""]}",/data/upload/1.jpg,1\n',
    '{"file_name": "1.jpg", "label": 1}\n{"file_name": "2.jpg", "label": "b"}\n',
    json.dumps([TASK, TASK]),
]
PIECES = [
    *(each.encode() for each in ',;"\n\r\t\0{}[]:\\/é *'),
    *(
        b"..",
        b"null",
        b"NaN",
        b"[]",
        b"{}",
        b"1e999",
        b"\\ud800",
        b"\xff\xda",
        b"\xff\xd9",
        bytes(70),
        b"x" * 300,
    ),
]
FOLDERS = ["train", "Test Images", "val", "a", "b", "images", "meta", "batch0", "data", "masks", "é [1]"]
LISTS = ["metadata.csv", "metadata.jsonl", "_classes.csv", "labels.csv", "train.txt", "test.txt", "x.json"]


class Hang(BaseException):
    """No `except Exception` may swallow it."""


def mutated(data, choose):
    data = bytearray(data)
    for _ in range(choose.choice([1, 1, 2, 4, 16])):
        at, length = choose.randint(0, len(data)), choose.choice([0, 1, 1, 2, 8, 64, len(data)])
        elsewhere = choose.randint(0, len(data))
        new = choose.choice(
            [b"", choose.randbytes(1), choose.choice(PIECES), data[elsewhere : elsewhere + 30]]
        )
        data[at : at + length] = new
    return bytes(data)


def jpeg_scans(choose, folder):
    data = mutated(choose.choice(JPEGS), choose)
    list(segments(data))  # `prepare` would turn their errors into a reject.
    without_fine_detail(data)
    with suppress(UnreadablePicture):
        prepare(data, Recipe(size=32))


def tfrecords(choose, folder):
    features = dict(choose.choice(FEATURES))
    features[choose.choice([*features, "label"])] = choose.choice([0, 1, 2**40, b"", b"\xff", PHOTO])
    record = encode_example(features)
    data = choose.choice([frame(record), frame(mutated(record, choose)), mutated(frame(record), choose)])
    (folder / "r").write_bytes(frame(encode_example(choose.choice(FEATURES))) + data)
    read(folder, tfrecords=folder / "r")


def manifests(choose, folder):
    (folder / "1.jpg").write_bytes(PHOTO)
    (folder / "m.csv").write_bytes(mutated(choose.choice(SHEETS).encode(), choose))
    read(folder, manifest=folder / "m.csv")


def layouts(choose, folder):
    for _ in range(choose.randint(0, 12)):
        inner = folder.joinpath("root", *choose.choices(FOLDERS, k=choose.randint(0, 3)))
        inner.mkdir(parents=True, exist_ok=True)
        for name in choose.sample(["1.jpg", "2.jpg", "1_mask.png"], choose.randint(0, 3)):
            (inner / name).write_bytes(PHOTO)
        if choose.random() < 0.4:
            sheet = choose.choice(SHEETS).encode()
            name = choose.choice([*LISTS, "x.parquet", "x.h5", "x.tfrecord"])
            (inner / name).write_bytes(choose.choice([sheet, sheet, mutated(sheet, choose)]))
    read(folder, folder=folder / "root")


def read(scratch, /, **source):
    with suppress(UserError):
        listing = listed(Store.at(scratch / "store"), web={"hosts": []}, **source)
        assert all(row["error"] or (row["sha1"] and row["label"]) for row in listing.records.to_pylist())
        assert all(isinstance(data, bytes) for data in contents(listing).values())


def hang(*_):
    raise Hang


@pytest.mark.timeout(0)
@pytest.mark.parametrize("parser", [jpeg_scans, tfrecords, manifests, layouts])
def test_no_input_crashes_or_hangs(parser, tmp_path):
    deadline = time.monotonic() + 60 * float(os.environ.get("FUZZ_MINUTES", "10"))
    first, faults = int(os.environ.get("FUZZ_SEED") or random.getrandbits(32)), {}
    signal.signal(signal.SIGALRM, hang)
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first)):
        (folder := tmp_path / str(seed)).mkdir()
        signal.alarm(HANG_SECONDS)
        try:
            parser(random.Random(seed), folder)
        except (Exception, Hang):  # noqa: BLE001
            error = pytest.ExceptionInfo.from_current()
            ours = [entry for entry in error.traceback if "site-packages" not in str(entry.path)][-1]
            faults.setdefault(f"{ours.path}:{ours.lineno + 1}", f"seed {seed}: {error.exconly()[:200]}")
        signal.alarm(0)
        shutil.rmtree(folder)
    print(f"{parser.__name__}: {seed - first + 1:,} inputs")
    assert not faults, json.dumps(faults, indent=1)
