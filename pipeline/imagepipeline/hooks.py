"""Finds the user's own functions, which a job names as `module:function`."""

import ast
import copy
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of

_added_folders: set[str] = set()


def load_hook(job: Job, setting: str, reference: str) -> Callable[..., Any]:
    """Imports from the job's `code` or from the environment. `setting` is the job key, for messages."""
    for path in job.code:
        if (folder := os.path.dirname(path)) not in sys.path:  # noqa: PTH120
            sys.path.append(folder)
            _added_folders.add(folder)
    module, _, function = reference.partition(":")
    try:
        hook = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise UserError(
            f'{setting} names "{reference}", which cannot be loaded: {error}. '
            "List its file or package under `code`, or install it."
        ) from None
    with suppress(ValueError, TypeError):  # A built-in function may have no signature.
        if "params" in inspect.signature(hook).parameters:
            return functools.partial(hook, params=copy.deepcopy(job.params))
    return hook


def forget_code(job: Job) -> None:
    """Makes this process import the job's code afresh: it may hold an older edit, or another job's."""
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    _added_folders.clear()
    packages = {Path(path).stem for path in job.code}
    for module in [module for module in sys.modules if module.partition(".")[0] in packages]:
        del sys.modules[module]
    importlib.invalidate_caches()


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


def code_key(job: Job, references: Iterable[str]) -> str:
    """Part of the key of whatever these hooks help to make, so editing one or `params` makes it again."""
    files = code_files(job)
    for module in {reference.partition(":")[0] for reference in references}:
        if module.partition(".")[0] not in (Path(path).stem for path in job.code):
            files |= _with_imports(module)
    code = key_of({name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()})
    return key_of(code, job.params) if job.params else code


def _with_imports(hook: str) -> dict[str, Path]:
    """The files of an installed module, and of all that it imports from its own package or from beside it.

    Modules beside it do not count in site-packages, where they are other people's libraries.
    """
    files: dict[str, Path] = {}
    package, pending, met = hook.partition(".")[0], [hook], {hook}
    home = _folder_of(package)
    is_shared = home is None or home.name in ("site-packages", "dist-packages")
    while pending:
        module = pending.pop()
        top, *below = module.split(".")
        if top == package or (not is_shared and _folder_of(top) == home):
            for file in _installed_files(top, below):
                files[f"{module}/{file.name}"] = file
                pending += (new := set(_imports_of(module, file)) - met)
                met |= new
    return files


def _folder_of(top: str) -> Path | None:
    """The entry of `sys.path` that holds this module or package."""
    if top in sys.stdlib_module_names or top == "__main__" or not (spec := importlib.util.find_spec(top)):
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


def _imports_of(module: str, file: Path) -> Iterator[str]:
    """Every name that may be a module which this one imports. What does not parse fails when it is loaded."""
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    with suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))


def _installed_files(top: str, below: list[str]) -> Iterator[Path]:
    """Finds a module's file without importing its package, which may well import TensorFlow."""
    if (spec := importlib.util.find_spec(top)) is None:
        return
    if not below and spec.has_location:
        yield Path(str(spec.origin))
    for folder in (spec.submodule_search_locations or ()) if below else ():
        path = Path(folder, *below)
        yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))
