import json
import shlex
import shutil

from tests.support import tiny
from tests.support.reviewing import label_round, reviewing

NAMES = ("daisy", "dandelion", "roses", "sunflowers", "tulips")


def test_an_unsorted_folder_and_five_names_become_a_promoted_model(sample_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "unsorted").mkdir()
    truth, store = {}, tmp_path / "store"
    for name in NAMES:
        for photo in sorted((sample_data / "flowers" / name).iterdir())[::25]:
            truth[shutil.copy(photo, f"unsorted/{photo.name}").partition("/")[2]] = name

    def command(*arguments):
        done = tiny.imagepipeline(*arguments, "--store", store, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def review(file):
        with reviewing(store, "flowers", file) as server:
            return label_round(server.facts["url"], "flowers", truth.__getitem__)

    picked = command(
        "pick", "flowers", "unsorted", "--classes", ",".join(NAMES), "--count", 10, "--out", "1.csv"
    )
    right = [item["suggested"] for item in review("1.csv") if item["suggested"] == truth[item["key"]]]
    assert len(right) >= 9 and {*right} == {*NAMES} and picked["labels_needed"] == 30

    review(command(*shlex.split(picked["next_round"])[1:])["out"])
    shutil.rmtree("unsorted")
    result = command("run", "flowers")
    assert result["version"] == 1 and result["metrics"]["accuracy"] >= 0.85
    assert result["training"]["phases"][0]["weight_of_names"] > 0 and result["work"]["embedded"] == 0
    [answer] = command("predict", "flowers", min((sample_data / "flowers/sunflowers").iterdir()))
    assert answer["label"] == "sunflowers"
