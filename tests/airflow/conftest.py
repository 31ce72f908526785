"""Imports Airflow for these tests, without letting it take over this process's logging or the user's home."""

import atexit
import importlib
import os
import shutil
import tempfile
from unittest import mock

os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="imagepipeline-tests-")
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)

with mock.patch.dict(os.environ, _AIRFLOW__AS_LIBRARY="1"):
    importlib.import_module("airflow")
