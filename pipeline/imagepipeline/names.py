"""Names of models and test sets, which end up in paths, DAG ids and URLs."""

import re
import unicodedata

_NAME = re.compile(r"\w[\w.-]{0,79}")
_MOST_BYTES = 255  # In the name of a folder, locally and on HDFS.


def checked_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not _NAME.fullmatch(name):
        raise ValueError(
            f'"{name}" cannot be a name. Use up to 80 letters, digits, dots, dashes and underscores, '
            f'as in "{name_from(name)}".'
        )
    if len(name.encode()) > _MOST_BYTES:
        raise ValueError(
            f'"{name}" is too long for the name of a folder: it takes {len(name.encode())} bytes, and '
            f"{_MOST_BYTES} fit. Shorten it."
        )
    return name


def name_from(text: str) -> str:
    """The nearest valid name to that of a file or folder."""
    name = re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", text)).strip(".-")[:80]
    return name.encode()[:_MOST_BYTES].decode(errors="ignore") or "model"
