import pytest

from tests.support import s3


@pytest.fixture(scope="session")
def client(seaweed):
    return s3.other_client()


@pytest.fixture
def bucket(client):
    """A prefix stands in. SeaweedFS adds volumes for a new bucket, and on a busy host loses sight of them."""
    return s3.new_prefix().removeprefix("s3://")


@pytest.fixture
def proxy(seaweed, monkeypatch):
    """Every request of the product goes through it."""
    with s3.Proxy() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy
