"""What can be told of the image and the compose file without a Docker engine."""

import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from imagepipeline.launch.yarn.environments import uses_gpus
from imagepipeline.spec import parse_job

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("file", ["Dockerfile", "serve.Dockerfile", "airflow.Dockerfile"])
def test_an_image_copies_all_that_the_package_is_built_from(file):
    lines = re.findall(r"^COPY (?!--from)(?:--chown=\S+ )?(.*)", (ROOT / "docker" / file).read_text(), re.M)
    copied = {path for line in lines for path in shlex.split(line)[:-1]}
    assert [path for path in copied if not (ROOT / path).exists()] == []
    assert copied >= {init.parts[-3] for init in ROOT.glob("*/imagepipeline*/__init__.py")} | {
        "dags",
        "setup.py",
    }


def test_only_airflows_page_is_published_and_only_to_this_machine():
    services = YAML(typ="safe").load(ROOT / "docker/compose.yaml")["services"]
    assert [port for service in services.values() for port in service.get("ports", ())] == [
        "127.0.0.1:8080:8080"
    ]
    assert {service.get("network_mode") for service in services.values()} == {None, "service:postgres"}


def test_one_service_builds_the_image_and_no_other_pulls_a_strangers():
    services = YAML(typ="safe").load(ROOT / "docker/compose.yaml")["services"].values()
    ours = [service for service in services if service["image"] == "imagepipeline"]
    assert sum("build" in service for service in ours) == 1
    assert {service["pull_policy"] for service in ours} == {"never"}


def test_every_component_whose_health_airflows_home_page_shows_is_started():
    services = YAML(typ="safe").load(ROOT / "docker/compose.yaml")["services"]
    for name in ("dag-processor", "scheduler", "triggerer"):
        assert services[name]["command"].split()[:2] == ["airflow", name]


def test_the_site_defaults_send_jobs_to_yarn(monkeypatch):
    monkeypatch.setenv("IMAGEPIPELINE_SITE", str(ROOT / "docker/site.yaml"))
    assert parse_job({"source": {"synthetic": True}}).cluster.launcher == "yarn"


def test_the_gpu_variant_gives_every_service_that_reads_jobs_defaults_that_ship_cuda(monkeypatch):
    services = YAML(typ="safe").load(ROOT / "docker/compose.gpu.yaml")["services"]
    [volume] = {
        each for name in ("api-server", "dag-processor", "scheduler") for each in services[name]["volumes"]
    }
    file, target, _ = volume.split(":")
    assert f"./site.yaml:{target}:ro" in (ROOT / "docker/compose.yaml").read_text()
    monkeypatch.setenv("IMAGEPIPELINE_SITE", str(ROOT / "docker" / file))
    job = parse_job({"source": {"synthetic": True}})
    assert job.cluster.launcher == "yarn" and uses_gpus(job, "chief")
