"""SeaweedFS, a real S3 server, which `make test-s3` fetches."""

import json
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from pyarrow import fs

WEED = Path(__file__).parents[3] / ".cache/s3/bin/weed"
KEY, SECRET, ENDPOINT = "tests", "not-a-secret", "http://127.0.0.1:8333"


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = "-s3 -s3.config=users.json -s3.port.iceberg=0 -ip=127.0.0.1 -dir=. -volume.max=100"
    command = [WEED, "server", *options.split(), "-master.volumeSizeLimitMB=64", "-master.telemetry=false"]
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ENDPOINT_URL": ENDPOINT,
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            while "Start Seaweed S3 API Server" not in (said := (folder / "log").read_text()):
                assert server.poll() is None, said
                time.sleep(0.2)
            yield fs.S3FileSystem(endpoint_override=ENDPOINT, region="us-east-1", allow_bucket_creation=True)
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def bucket(client):
    client.create_dir(name := uuid.uuid4().hex)
    return name
