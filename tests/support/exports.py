"""What must hold for any exported folder."""

import io
import json
import re
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.damage import command

RECORDS = {"attribution.csv", "trained_on.parquet", "report.html", "predictions.csv", "suspects.csv"}


def names_in(folder):
    return {each.name for each in folder.iterdir()}


def contents(folder):
    """Returns each file's bytes by its path, and those of the files inside an archive."""
    files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    for path in [path for path in files if path.endswith((".keras", ".npz"))]:
        with zipfile.ZipFile(io.BytesIO(files[path])) as archive:
            files |= {f"{path}/{name}": archive.read(name) for name in archive.namelist()}
    return files


def assert_holds_no_records(folder, inputs):
    """The tests' pictures have numbers for names. `inputs` holds them, the job and the store."""
    paths = b"|".join(re.escape(bytes(each)) for each in (inputs, Path(__file__).parents[2]))
    leak = re.compile(paths + rb"|\d\.jpg|JFIF|data:image|/9j/")
    files = contents(folder)
    if graph := files.get(name := next((path for path in files if path.endswith("saved_model.pb")), "")):
        files[name] = graph.replace(b"JFIF", b"", 1)  # It knows our own JPEGs by the header of a blank one.
    assert [path for path in files if Path(path).suffix in (".parquet", ".csv", ".html")] == []
    assert {path: found[0] for path, data in files.items() if (found := leak.search(data))} == {}


def assert_same_answers(found, expected, tolerance):
    assert [(each["label"], each.get("labels"), each["scores"]) for each in found] == [
        (each["label"], each.get("labels"), pytest.approx(each["scores"], abs=tolerance)) for each in expected
    ]


def answer(*arguments):
    done = command(*arguments, "--json")
    assert done.code == 0, done
    return json.loads(done.stdout)


def assert_commands_answer(folder, photos, expected, store, tolerance=1e-5):
    """`expected` is what `predict` printed for `photos` with the version in its store."""
    assert_same_answers(answer("predict", folder, photos), expected, tolerance)
    answer("score", folder, photos, "--out", out := folder.with_suffix(".parquet"), "--store", store)
    rows = {str(photos / row["key"]): row for row in pq.read_table(out).to_pylist()}
    assert len(rows) == len(expected)
    for each in expected:
        row = rows[each["image"]]
        assert (row["label"], row.get("labels")) == (each["label"], each.get("labels"))
        if each["label"] in each["scores"]:
            assert row["score"] == pytest.approx(each["scores"][each["label"]], abs=tolerance)


def assert_onnx_is_int8(folder):
    import onnx

    assert "DequantizeLinear" in {node.op_type for node in onnx.load(folder / "model.onnx").graph.node}
