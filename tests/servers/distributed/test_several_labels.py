import pytest

from imagepipeline_data.storage import Store
from tests.support import collages

ONE_MORE = {"worker": {"instances": 1}}
SERVERS = {"strategy": "sync_parameter_server", "worker": {"instances": 2}, "ps": {"instances": 1}}


@pytest.mark.parametrize("cluster", [ONE_MORE, SERVERS], ids=["all-reduce", "parameter servers"])
def test_several_processes_end_with_the_weights_of_one(workshop, cluster, tmp_path):
    labels = collages.write_collages(workshop.folder / "collages", range(80))
    told = {file: [*names, "?red"] if file.stem < "4" else names for file, names in labels.items()}
    source = {"manifest": str(collages.write_manifest(workshop.folder / "labels.csv", told))}
    job = {"name": "collages", "task": "multi_label", "source": source}
    settings = {"optimizer": "sgd", "learning_rate": 0.2}
    alone = workshop.train("plain", **settings, job=job)
    together = workshop.train("plain", **settings, job=job | {"cluster": cluster}, store=Store.at(tmp_path))
    assert "conv_1/kernel" in alone.changed() and len(together.summary["devices"]) > 1
    assert together.distance_to(alone) < 1e-5
