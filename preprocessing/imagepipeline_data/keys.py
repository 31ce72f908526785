"""Keys name an output after everything that determines it."""

import hashlib
import json
from collections.abc import Iterable

from pydantic_core import to_jsonable_python


def key_of(*parts: object) -> str:
    """A short digest of JSON-like values and settings."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def key_of_rows(rows: Iterable[object]) -> str:
    """A short digest of plain values that are too many to hold at once. Their order matters."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps(row).encode() + b"\n")
    return digest.hexdigest()[:24]
