import stat

import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from tests.support.storage_contract import StorageContract


class TestStore(StorageContract):
    pass


def test_only_the_owner_reads_a_private_file(tmp_path):
    store = Store.at(tmp_path)
    store.write_once(store / "key", b"secret", private=True)
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("given", "uri"),
    [
        ("file:///data/a b", "/data/a b"),
        ("/data/../x/", "/x"),
        ("hdfs://analytics/user//me/a#b/", "hdfs://analytics/user/me/a#b"),
        ("hdfs:///user/me", "hdfs:///user/me"),
    ],
)
def test_a_location_has_one_spelling(given, uri):
    assert Location.parse(given).uri == uri


def test_another_scheme_is_refused():
    with pytest.raises(UserError, match="local path, or an hdfs:// or s3:// URI"):
        Location.parse("gs://bucket/photos")
