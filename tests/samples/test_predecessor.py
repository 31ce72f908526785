"""The very model.json and var_name.json that Wikimedia Research published."""

import json

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.storage.documents import read_json
from tests.support import predecessor


def test_the_predecessors_files_train_unchanged(sample_data, tmp_path, store):
    job = predecessor.write_job(tmp_path, sample_data)
    result = imagepipeline.run(job, store=store.root.uri, until="evaluate")
    listed = read_json(Run.open(result["run"]).output("export") / "warm_start.json")
    assert listed["loaded"] == {
        name.replace("depthwise_kernel", "kernel"): stored
        for name, stored in json.loads((sample_data / "predecessor/var_name.json").read_text()).items()
    }
    assert not listed["skipped"] and not listed["unused"]
    assert result["metrics"]["accuracy"] >= 0.9
