"""Files that hold secrets. A mode protects them on a disk, and encryption wherever there is a key."""

import base64
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json, encode_json, read_json
from imagepipeline_data.storage.location import Location

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY_VARIABLE = "IMAGEPIPELINE_SECRET_KEY"
_SHORTEST_KEY = 16
_TOKEN, _SALT = "encrypted", "salt"


def require_protection(root: Location, what: str) -> None:
    """Refuses to keep secrets in a store that cannot protect them. `what` names them."""
    if not _key() and root.is_on_s3:
        raise UserError(
            f"{what} would be kept in {root}, and S3 has no private files. Set {KEY_VARIABLE} on every host, "
            "to a key such as `openssl rand -hex 32` prints, and they are encrypted."
        )


def protected(content: Mapping[str, Any], root: Location) -> bytes:
    """Returns the bytes to write as a private file in this store."""
    require_protection(root, "Secrets")
    if not (key := _key()):
        return encode_json(content)
    salt = os.urandom(16).hex()
    return encode_json(
        {_SALT: salt, _TOKEN: _cipher(key, salt).encrypt(json.dumps(content).encode()).decode()}
    )


def read_private(file: Location) -> Json:
    if _TOKEN not in (stored := read_json(file)):
        return stored
    from cryptography.fernet import InvalidToken

    advice = f"Set {KEY_VARIABLE} as it was when the job was run, or run the job again from its file."
    if not (key := _key()):
        raise UserError(f"{file} holds encrypted secrets, and this process has no key. {advice}")
    try:
        return json.loads(_cipher(key, stored[_SALT]).decrypt(stored[_TOKEN]))
    except InvalidToken:
        raise UserError(f"{file} holds secrets that were encrypted with another key. {advice}") from None


def is_exposed(file: Location) -> bool:
    """Whether this private file was copied, unencrypted, to where no mode protects it."""
    return file.is_on_s3 and _is_plain(file)


def can_be_encrypted(file: Location) -> bool:
    """Whether this private file was written without a key, and there is one now."""
    return bool(_key()) and _is_plain(file)


def _is_plain(file: Location) -> bool:
    try:
        return _TOKEN not in read_json(file)
    except Damaged:
        return False


def _key() -> str:
    if 0 < len(key := os.environ.get(KEY_VARIABLE, "").strip()) < _SHORTEST_KEY:
        raise UserError(
            f"{KEY_VARIABLE} needs at least {_SHORTEST_KEY} characters. `openssl rand -hex 32` makes a key."
        )
    return key


@functools.lru_cache(maxsize=32)
def _cipher(key: str, salt: str) -> "Fernet":
    from cryptography.fernet import Fernet

    derived = hashlib.scrypt(key.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=32)
    return Fernet(base64.urlsafe_b64encode(derived))
