import subprocess
import sys

import pytest

SCRIPT = """
import sys
from imagepipeline.startup import tune_process
tune_process()
import {libraries}
assert not {unused} & sys.modules.keys(), "they were imported"
import {wanted}, pyarrow
has_jemalloc = "jemalloc" in pyarrow.supported_memory_backends()
assert pyarrow.default_memory_pool().backend_name == ("jemalloc" if has_jemalloc else "system")
"""


@pytest.mark.parametrize(
    ("libraries", "unused"),
    [
        ("tensorflow, keras", ["sklearn", "matplotlib"]),
        ("tf_yarn.client", ["mlflow"]),
        ("pyarrow; pyarrow.array([1])", ["pandas"]),
    ],
)
def test_libraries_start_without_their_optional_ones_which_stay_there_for_everybody_else(libraries, unused):
    script = SCRIPT.format(libraries=libraries, unused=unused, wanted=unused[0])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
