import uuid

import pytest

from tests.support import s3


@pytest.fixture(scope="session")
def client(seaweed):
    return s3.other_client()


@pytest.fixture
def bucket(client):
    client.create_dir(name := uuid.uuid4().hex)
    return name


@pytest.fixture
def proxy(seaweed, monkeypatch):
    """Every request of the product goes through it."""
    with s3.Proxy() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy
