import pytest

import imagepipeline
from imagepipeline.spec import parse_job
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.hdfs_site import Site, as_in_token


def cluster(**settings):
    return parse_job({"source": {"synthetic": True}, "cluster": settings}).cluster


@pytest.mark.parametrize(
    ("written", "mebibytes"), [(512, 512), ("512", 512), ("4g", 4096), ("1.5 GiB", 1536), ("1 GB", 954)]
)
def test_memory_is_written_as_people_write_it(written, mebibytes):
    assert cluster(chief={"memory": written}).chief.memory == mebibytes


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"chief": {"memory": "lots"}}, "is not a size"),
        ({"chief": {"instances": 2}}, "always one chief"),
        ({"env": {"A;B": "x"}}, "cluster.env"),
        ({"environment": {"archive": "a.zip", "python": "python"}}, "Keep one"),
        ({"environment": {"archive": "a.rar"}}, "must end in"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        cluster(**settings)


def test_yarn_refuses_a_local_store_before_any_work(store):
    with pytest.raises(UserError, match="containers cannot reach"):
        imagepipeline.run(
            {"source": {"synthetic": True}, "cluster": {"launcher": "yarn"}}, store=store.root.uri
        )
    assert not store.root.exists()


def test_site_files_complete_an_origin(tmp_path):
    entry = "<property><name>{}</name><value> {} </value></property>"
    include = '<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="more.xml"/>'
    for name, content in {
        "core-site": entry.format("fs.defaultFS", "hdfs://lake/") + include,
        "more": entry.format("dfs.ha.namenodes.lake", "a,b"),
    }.items():
        (tmp_path / f"{name}.xml").write_text(f"<configuration>{content}</configuration>")
    origins = map(Site.read(tmp_path).full_origin, ["hdfs://", "hdfs://lake", "hdfs://host", "hdfs://host:1"])
    assert list(origins) == ["hdfs://lake", "hdfs://lake", "hdfs://host:8020", "hdfs://host:1"]
    with pytest.raises(UserError, match="Set HADOOP_CONF_DIR"):
        Site.read(None).full_origin("hdfs://")


@pytest.mark.parametrize("service", ["127.0.0.1:8020", "localhost:8020"])
def test_a_namenode_is_addressed_as_its_token_spells_it(service, tmp_path, monkeypatch):
    (tmp_path / "tokens").write_bytes(b"HDTS\0" + service.encode())
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", str(tmp_path / "tokens"))
    assert as_in_token("hdfs://localhost:8020") == f"hdfs://{service}"
