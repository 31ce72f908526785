import json
import os

import pytest

from imagepipeline.launch.yarn.driver import start_driver
from imagepipeline.launch.yarn.placement import check_placement
from imagepipeline.spec.cluster import HadoopSettings, RoleSettings
from imagepipeline_data.errors import RetriableError, UserError
from tests.support import hadoop, tiny


def doctor(store, *settings, **options):
    overrides = [f"--set=cluster.{setting}" for setting in ("launcher=yarn", *settings)]
    result = tiny.imagepipeline("doctor", "--store", store.root, "--json", *overrides, **options)
    return result.returncode, {each["check"]: each for each in json.loads(result.stdout)["checks"]}


def failed(checks):
    return {name: each["detail"] for name, each in checks.items() if not each["ok"]}


def test_a_ready_host_passes_with_java_and_hadoop_discovered(store):
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment |= {
        "HADOOP_HOME": str(hadoop.state()),
        "PATH": os.environ["PATH"].replace(f"{hadoop.state()}/bin:", ""),
    }
    status, checks = doctor(store, "queue=gpu", "worker={instances: 1, node_label: GPU}", env=environment)
    assert (status, failed(checks)) == (0, {})
    assert set(checks) >= {"java", "hadoop", "ticket", "store", "queue", "containers", "proxy", "environment"}
    assert checks["ticket"]["detail"].startswith("developer@")


def test_a_missing_ticket_is_named(store, tmp_path, monkeypatch):
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "none"))
    status, checks = doctor(store)
    assert (status, list(failed(checks))) == (2, ["store", "ticket"])
    assert all("kinit" in detail for detail in failed(checks).values())
    with start_driver(HadoopSettings()) as driver, pytest.raises(RetriableError, match="Run kinit"):
        driver.get_nodes()


@pytest.mark.parametrize(
    ("queue", "role", "cause"),
    [
        ("gpus", {}, 'Did you mean "(root.)?gpu"'),
        ("gpu", {"node_label": "gpu"}, "no running node has. Letter case counts, and the labels are: GPU"),
        ("default", {"node_label": "GPU"}, "may not use. Set cluster.queue to one that may: (root.)?gpu"),
        # The scheduler allows this size, and would wait for ever for a labelled node that has it.
        ("gpu", {"node_label": "GPU", "memory": "12 GiB"}, "memory is 12288 MiB, but .* has 8192 MiB"),
        ("default", {"vcores": 64}, "cluster.worker.vcores is 64"),
    ],
)
def test_what_could_never_be_placed_is_refused_with_the_cause(driver, queue, role, cause):
    with pytest.raises(UserError, match=cause):
        check_placement(driver, queue, {"worker": RoleSettings(**role)})
