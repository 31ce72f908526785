import subprocess
import sys

SCRIPT = """
import sys
from imagepipeline.startup import tune_process
tune_process()
import tensorflow, keras
assert not {"sklearn", "matplotlib"} & set(sys.modules), "Keras imported them"
import sklearn
"""


def test_keras_starts_without_its_optional_libraries_which_stay_there_for_everybody_else():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
