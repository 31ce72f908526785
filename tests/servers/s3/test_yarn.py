"""YARN's containers inherit no environment, and must still reach a bucket. `make test-s3-yarn` runs this."""

import pytest

import imagepipeline
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location, Store
from tests.support import hadoop, s3, stores, tiny
from tests.support.partitions import Scoring


def test_an_interpreter_that_the_nodes_lack_is_named(seaweed, tmp_path):
    cluster = {
        "launcher": "yarn",
        "environment_store": f"{hadoop.NAME_SERVICE}{hadoop.HOME}/shared",
        "preprocess_environment": {"python": "/no/such/python"},
    }
    with pytest.raises(RetriableError, match="/no/such/python: No such file"):
        imagepipeline.run(tiny.write_job(tmp_path, cluster=cluster), store=s3.new_prefix())


@pytest.mark.timeout(1800)
def test_containers_decode_train_and_score_with_the_source_and_the_store_in_a_bucket(
    seaweed, tmp_path, caplog
):
    job, store = (
        tiny.write_job(tmp_path, cluster={"launcher": "yarn"}, params={"token": "x"}),
        s3.new_prefix(),
    )
    settings = [f"source.folder={stores.copy(tmp_path / 'photos', s3.new_prefix())}"]
    with pytest.raises(UserError, match="environment_store"):
        imagepipeline.run(job, settings, store=store)
    assert list(Location.parse(store).walk()) == []

    caplog.set_level("INFO")
    settings.append(f"cluster.environment_store={hadoop.NAME_SERVICE}{hadoop.HOME}/shared")
    assert imagepipeline.run(job, settings, store=store)["version"] == 1
    assert len(set(hadoop.application_ids(caplog.text))) == 3 and "this host decodes" not in caplog.text

    caplog.clear()
    scoring = Scoring(Store.at(store), tmp_path)
    source = {"folder": settings[0].partition("=")[2], "percent": 50}
    cluster = {
        "launcher": "yarn",
        "environment_store": settings[1].partition("=")[2],
        "worker": {"instances": 1},
    }
    rows = scoring(source, cluster=cluster)[1]
    assert len(set(hadoop.application_ids(caplog.text))) == 2 and "this host" not in caplog.text
    assert rows == scoring.whole(source)[1]
