import pytest

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError

HOOKS = """
import numpy as np
from tests.support import sources, tiny

def pictures(params):
    for number in range(params["count"]):
        yield np.asarray(tiny.picture("red", number)), np.int64(7)
        file = sources.encoded(tiny.picture("blue", number))
        yield {"image": file, "label": "blue", "key": f"b{number}", "weight": 2}
    yield {"image": "/nowhere.jpg", "label": "blue", "key": "lost"}

def overlapping():
    for number in range(20):
        yield tiny.picture("red", number), ["red", "warm"]
        yield {"image": tiny.picture("blue", number), "label": np.array(["blue"]), "weight": np.float32(2)}
        yield tiny.picture("green", number), []

def misspelt():
    yield {"image": b"", "lable": "a"}
"""


def run(store, tmp_path, function, count=0, **keys):
    (tmp_path / "supply.py").write_text(HOOKS)
    job = {"name": "x", "source": {"hook": f"supply:{function}"}, "code": [str(tmp_path / "supply.py")]}
    return imagepipeline.run(
        job | keys, [f"params.count={count}", "image.size=32"], store=store.root.uri, until="preprocess"
    )


def test_a_hook_supplies_pictures_which_are_stored_and_decoded_once(store, tmp_path):
    first = run(store, tmp_path, "pictures", 20)
    dataset = Dataset.open(Run.open(first["run"]).output("preprocess"))
    assert (first["dataset"]["images"], dataset.classes) == (40, ["7", "blue"])
    assert dataset.rejected().select(["key", "reason"]).to_pylist() == [
        {"key": "lost", "reason": "/nowhere.jpg does not exist"}
    ]
    rows = {row["key"]: row["weight"] for row in dataset.manifest(["key", "weight"]).to_pylist()}
    assert (rows["b3"], rows["0"]) == (2, None)
    assert run(store, tmp_path, "pictures", 21)["work"]["decoded"] == 2


def test_a_hook_gives_several_labels_as_a_list_or_an_array(store, tmp_path):
    result = run(store, tmp_path, "overlapping", task="multi_label")
    rows = Dataset.open(Run.open(result["run"]).output("preprocess")).manifest(["key", "label"]).to_pylist()
    labels = {row["key"]: row["label"] for row in rows}
    assert [labels[key] for key in "012"] == ["red;warm", "blue", ";"]


def test_a_wrong_field_is_named(store, tmp_path):
    with pytest.raises(UserError, match=r'at picture 0: there is no field "lable". Did you mean "label"'):
        run(store, tmp_path, "misspelt")
