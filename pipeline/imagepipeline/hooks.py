"""Finds the user's own functions, which a job names as `module:function`."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of


def load_hook(job: Job, setting: str, reference: str) -> Callable[..., Any]:
    """Imports from the job's `code` or from the environment. `setting` is the job key, for messages."""
    for path in job.code:
        if (folder := os.path.dirname(path)) not in sys.path:  # noqa: PTH120
            sys.path.append(folder)
    module, _, function = reference.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise UserError(
            f'{setting} names "{reference}", which cannot be loaded: {error}. '
            "List its file or package under `code`, or install it."
        ) from None


def code_files(job: Job) -> dict[str, Path]:
    """Each file of the job's `code`, by the path under which it is imported."""
    files = {}
    for root in map(Path, job.code):
        if not root.exists():
            raise UserError(f"code lists {root}, which does not exist. Relative paths start at the job file.")
        for file in sorted(root.rglob("*")) if root.is_dir() else [root]:
            if file.is_file() and "__pycache__" not in file.parts:
                files[file.relative_to(root.parent).as_posix()] = file
    return files


def code_key(job: Job) -> str:
    """Part of the key of whatever a hook helps to make, so that editing the hook makes it again."""
    return key_of(
        {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in code_files(job).items()}
    )
