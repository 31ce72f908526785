import signal
import subprocess
import sys

import imagepipeline
from imagepipeline_data.storage.leases import hold
from tests.support import tiny

SHORT_LEASE = """
from imagepipeline.cli import main
from imagepipeline.launch import supervision

supervision.LEASE_SECONDS = 1
main()
"""


def test_a_launcher_that_stalled_gives_way_to_the_one_that_took_its_lease(tmp_path, store):
    job = tiny.write_job(tmp_path, cluster={"env": {"IN_A_CHILD": "yes"}}, train={"epochs": 100_000})
    run = imagepipeline.run(job, store=store.root.uri, until="export")["run"]
    command = [sys.executable, "-c", SHORT_LEASE, "stage", "train", run, "--verbose"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            next(line for line in launcher.stderr if "epoch" in line.lower())
            launcher.send_signal(signal.SIGSTOP)
            [lease] = (store / "leases/tasks").entries()
            with hold(store, f"tasks/{lease.name}", wait_seconds=60):
                launcher.send_signal(signal.SIGCONT)
                assert "another has taken over its lease" in launcher.communicate(timeout=120)[1]
        finally:
            launcher.kill()
    assert launcher.returncode == 1
