"""A tf-yarn application with nothing of ours in it, in a packed environment that the nodes have cached."""

import os
import sys
import time
from pathlib import Path

import skein

from imagepipeline_data.storage import Location
from imagepipeline_data.storage.hdfs_site import Site, find_conf_dir


class Client(skein.Client):
    def submit(self, spec: skein.ApplicationSpec) -> str:
        environment = spec.services["chief"].files["environment"]
        environment.type, environment.visibility = "archive", "private"
        return super().submit(spec)


def main() -> None:
    os.environ["TF_YARN_USE_MLFLOW"] = "False"
    from cluster_pack.packaging import PythonEnvDescription
    from tf_yarn import NodeLabel, TaskSpec
    from tf_yarn.client import _setup_skein_cluster

    archive, python = Location.parse(sys.argv[1]), f"python3.{sys.version_info.minor}"
    uri = Site.read(find_conf_dir()).full_origin(archive.origin) + archive.path
    with Client(security=skein.Security.new_credentials()) as client:
        application = _setup_skein_cluster(
            {NodeLabel.CPU: PythonEnvDescription(uri, python, "environment", True)},
            {"chief": TaskSpec("4 GiB", 1)},
            custom_task_module="bare_task",
            skein_client=client,
            files={"bare_task.py": str(Path(__file__).with_name("bare_task.py"))},
            env={"PYTHONPATH": "environment"},
        ).app
        try:
            while "stepped" not in application.kv:
                time.sleep(0.25)
            print("First step", flush=True)
        finally:
            client.kill_application(application.id)


if __name__ == "__main__":
    main()
