import gc
import os
import signal
import sys
from pathlib import Path

import hypothesis
import pytest

from imagepipeline_data.storage import Store

os.environ["NO_GCE_CHECK"] = "true"  # Or Google's libraries probe for a cloud metadata server.
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Results are those of a CPU, on a host with a card too.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A shell starts background jobs with SIGINT ignored, and the processes that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000, 10, 10)  # As in the product's own processes.

pytest.register_assert_rewrite("tests.support")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

SAMPLE_DATA = Path(os.environ.get("SAMPLE_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")
    parser.addoption("--no-tensorflow", action="store_true", help="fail a test that imports TensorFlow")
    parser.addoption("--on-s3", action="store_true", help="keep the tests' stores in a bucket of SeaweedFS")


def pytest_configure(config):
    if config.getoption("--no-tensorflow"):
        sys.addaudithook(_refuse_tensorflow)


def _refuse_tensorflow(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "tensorflow":
        pytest.fail("The tests of `make test-fast` must not import TensorFlow. Move this one elsewhere.")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would search all that the libraries' imports made.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "sample_data" not in item.fixturenames:
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_users(tmp_path_factory):
    """No test may read the user's site defaults or write to their store."""
    folder = tmp_path_factory.mktemp("defaults")
    (folder / "site.yaml").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEPIPELINE_STORE", str(folder / "store"))
        patch.setenv("IMAGEPIPELINE_SITE", str(folder / "site.yaml"))
        yield


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    from tests.support import s3

    with s3.seaweed(tmp_path_factory.mktemp("seaweed")):
        yield


@pytest.fixture(scope="session")
def place_for_a_store(request):
    """Gives the URI for a new store: this local path, or with `--on-s3` an unused prefix of a bucket."""
    if not request.config.getoption("--on-s3"):
        return str
    from tests.support import s3

    request.getfixturevalue("seaweed")
    return lambda _: s3.new_prefix()


@pytest.fixture
def store(place_for_a_store, tmp_path):
    return Store.at(place_for_a_store(tmp_path / "store"))


@pytest.fixture(scope="session")
def sample_data():
    """Other people's files, which the project may not hold. No test of `make test` uses them."""
    if not SAMPLE_DATA.is_dir():
        pytest.skip("needs the sample files that docs/testing.md describes, in the folder SAMPLE_DATA")
    return SAMPLE_DATA
