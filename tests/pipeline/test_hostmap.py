import pytest

import imagepipeline
from imagepipeline import UserError
from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.hostmap import Host, read_hosts, with_host_map
from imagepipeline.spec import parse_job
from tests.support import tiny


def job_with(tmp_path, text, **cluster):
    (tmp_path / "hosts").write_bytes(text.encode())
    cluster = {"launcher": "manual", "hosts": "hosts"} | cluster
    return parse_job({"name": "m", "source": {"folder": "."}, "cluster": cluster}, base=tmp_path)


def test_the_master_comes_first_and_every_other_line_is_a_worker(tmp_path):
    job = with_host_map(job_with(tmp_path, "\ufeff# GPUs\r\na 2\r\n\r\nb:2222\t2 1, 3 MASTER # big\r\nc\r\n"))
    assert read_hosts(job.cluster.hosts) == [
        Host("b", 2222, (1, 3)),
        Host("a", None, (0, 1)),
        Host("c", None, None),
    ]
    assert job.cluster.instances("worker") == 2


@pytest.mark.parametrize(
    ("text", "cluster", "message"),
    [
        ("a\nb two", {}, 'line 2: cannot read "b two"'),
        ("a 3 0,1", {}, "the GPU count is 3, but 2 device ids"),
        ("a master\nb master", {}, "2 masters"),
        ("# nothing", {}, "0 hosts"),
        ("a\nb", {"worker": {"instances": 4}}, "lists 2 processes, but the roles' instances add up to 5"),
        ("a", {"launcher": "local"}, "not with local"),
    ],
)
def test_a_host_map_that_cannot_work_is_refused(tmp_path, text, cluster, message):
    with pytest.raises(UserError, match=message):
        with_host_map(job_with(tmp_path, text, **cluster))


def test_a_host_map_leaves_the_image_size_to_the_backbone(tmp_path, store):
    (tmp_path / "hosts").write_text("127.0.0.1\n127.0.0.1\n")
    settings = ["model.backbone=vit-base", f"cluster={{launcher: manual, hosts: {tmp_path}/hosts}}"]
    folder = tiny.write_photos(tmp_path / "photos", numbers=[0])
    result = imagepipeline.run(folder, settings, store=store.root.uri, until="ingest")
    assert Run.open(result["run"]).job.image.size == 224
