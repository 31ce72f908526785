"""Packs installed packages into an archive that a bare interpreter can use as its `site-packages`.

The packages are the submitter's own, so containers get the versions of the lock that it was installed
from, and nothing is resolved or downloaded. A tar keeps modes and times, and so compiled bytecode stays
valid. YARN unpacks it once on each node, whereas a pex would unpack again for each application.
"""

import compileall
import importlib.util
import platform
import re
import sys
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.progress import progress

PACKING_VERSION = 1
_OURS = "imagepipeline"
# A NodeManager works through an archive file by file, and these are half of TensorFlow's and SciPy's.
_FOR_COMPILERS = (".h", ".hpp", ".inc", ".pxd", ".pyi", ".pyx")
_NEVER_IMPORTED = ("tensorflow/include/", "pandas/tests/", "pyarrow/tests/")


def installed_closure(requirements: Iterable[str]) -> list[metadata.Distribution]:
    """The requirements and all that they need, without our own code, which travels apart."""
    found: dict[str, metadata.Distribution] = {}
    seen, pending = set(), [_parsed(text) for text in requirements]
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        found[name] = found.get(name) or _installed(requirement)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, found[name].requires or ())
                pending += [
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})
                ]
    return [found[name] for name in sorted(found) if name != _OURS]


def extra_of(package: str, extra: str) -> list[str]:
    """Returns the names of the packages that an extra adds to an installed package."""
    needs = map(Requirement, _installed(Requirement(package)).requires or ())
    return [
        need.name
        for need in needs
        if need.marker and need.marker.evaluate({"extra": extra}) and not need.marker.evaluate({"extra": ""})
    ]


def packed_bytes(distributions: Iterable[metadata.Distribution]) -> int:
    """Returns about what they take on a node. Bytecode is taken to be as large as its source."""
    files = (file for distribution in distributions for _, file in _files_of(distribution))
    return sum(file.stat().st_size * (2 if file.suffix == ".py" else 1) for file in files)


def oldest_glibc(distributions: Iterable[metadata.Distribution]) -> tuple[str, str]:
    """Returns the oldest glibc that all these wheels are built for, and the package that needs it."""
    needs = [((2, 17), "Python")]
    for each in distributions:
        if tags := re.findall(r"manylinux_(\d+)_(\d+)_", each.read_text("WHEEL") or ""):
            needs.append((min((int(major), int(minor)) for major, minor in tags), each.name))
    (major, minor), name = max(needs)
    return f"{major}.{minor}", name


def packing_key(distributions: Sequence[metadata.Distribution]) -> str:
    versions = {
        each.name: [each.version, each.read_text("WHEEL"), each.read_text("direct_url.json")]
        for each in distributions
    }
    return key_of(PACKING_VERSION, sys.implementation.cache_tag, platform.machine(), versions)


def pack(distributions: Sequence[metadata.Distribution], stream: BinaryIO) -> None:
    listed = (pair for distribution in distributions for pair in _files_of(distribution))
    files = dict(each for pair in listed for each in with_bytecode(*pair))
    sizes = {name: file.stat().st_size for name, file in files.items()}
    with (
        progress("Uploading the environment", sum(sizes.values()) >> 20, "MiB") as advance,
        _tar(stream) as archive,
    ):
        written = 0
        for name, file in files.items():
            archive.add(file, name)
            advance(((written + sizes[name]) >> 20) - (written >> 20))
            written += sizes[name]


def pack_files(files: Mapping[str, Path], stream: BinaryIO) -> None:
    with _tar(stream) as archive:
        for name, file in files.items():
            archive.add(file, name)


def with_bytecode(name: str, file: Path) -> Iterator[tuple[str, Path]]:
    """Containers cannot write to the node's cache, and imports are four times slower without bytecode."""
    yield name, file
    if file.suffix == ".py" and compileall.compile_file(file, quiet=2):
        yield importlib.util.cache_from_source(name), Path(importlib.util.cache_from_source(str(file)))


def _tar(stream: BinaryIO) -> tarfile.TarFile:
    return tarfile.TarFile(
        fileobj=stream, mode="w", format=tarfile.GNU_FORMAT, dereference=True, copybufsize=4 << 20
    )


def _files_of(distribution: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    if not distribution.files or '"editable":true' in (
        distribution.read_text("direct_url.json") or ""
    ).replace(" ", ""):
        raise UserError(
            f"{distribution.name} cannot be packed, since it is editable or does not list its files. "
            "Install it with pip, or list its folder under `code`."
        )
    for entry in distribution.files:
        name, file = entry.as_posix(), Path(str(entry.locate()))
        is_wanted = not name.startswith(("../", *_NEVER_IMPORTED)) and not name.endswith(
            (".pyc", *_FOR_COMPILERS)
        )
        if is_wanted and file.is_file():
            yield name, file


def _parsed(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise UserError(f'An environment\'s `packages` lists "{text}". Write NAME or NAME[EXTRA].') from None


def _installed(requirement: Requirement) -> metadata.Distribution:
    try:
        return metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        raise UserError(
            f"The containers' environment is packed from {sys.prefix}, where {requirement.name} is not "
            "installed. Install it there, or give the environment an `archive` or a `python`."
        ) from None
