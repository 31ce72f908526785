"""Names of models and test sets, which end up in paths, DAG ids and URLs."""

import re
import unicodedata

_NAME = re.compile(r"\w[\w.-]{0,79}")


def checked_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not _NAME.fullmatch(name):
        raise ValueError(
            f'"{name}" cannot be a name. Use up to 80 letters, digits, dots, dashes and underscores, '
            f'as in "{name_from(name)}".'
        )
    return name


def name_from(text: str) -> str:
    """The nearest valid name to that of a file or folder."""
    return re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", text)).strip(".-")[:80] or "model"
