"""A real scheduler in front of the real cluster."""

import os

from tests.support import hadoop, tiny
from tests.support.airflow_server import running_airflow, until


def test_marking_the_task_failed_kills_its_application(store, driver, tmp_path):
    endless = tmp_path / "python"
    endless.write_text("#!/bin/sh\nsleep 900\n")
    endless.chmod(0o755)
    cluster = {"launcher": "yarn", "preprocess_environment": {"python": str(endless)}}
    job = tiny.write_job(tmp_path / "jobs", cluster=cluster)
    with running_airflow(
        tmp_path, "--jobs", job.parent, "--store", store.root.uri, env=os.environ
    ) as airflow:
        run = airflow.trigger("imagepipeline_train", source=job.name)
        link = until(lambda: run.links("preprocess")["YARN application"])
        app_id = link.rstrip("/").rpartition("/")[2]
        hadoop.wait_until(lambda: driver.application_report(app_id).state == "RUNNING")
        airflow.api(f"{run.path}/taskInstances/preprocess", "PATCH", {"new_state": "failed"})
        hadoop.wait_until(lambda: driver.application_report(app_id).final_status != "UNDEFINED", 120)
    assert driver.application_report(app_id).final_status == "KILLED"
