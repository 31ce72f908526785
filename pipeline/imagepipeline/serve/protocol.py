"""Reads the pictures out of a request in KServe's V1 protocol."""

import base64
import json
import re
import string
from collections.abc import Callable
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request

from imagepipeline.serve.limits import Limits
from imagepipeline_data.images.unreadable import UnreadablePicture

_FORM = '{"instances": [{"image": BASE64}]}'
_SPARE_VALUES, _VALUES_A_PICTURE = 100_000, 10
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


async def read_body(request: Request, limits: Limits, hold: Callable[[int], None]) -> bytearray:
    """`hold` is told the body's size whenever that grows."""

    def check(size: int) -> None:
        if size > limits.megabytes << 20:
            files = f"{limits.file_bytes / 2**20:.1f} MB of files in base64"
            raise _too_large(f"{limits.megabytes} MB at most, which is {files}", "--max-megabytes")

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for piece in request.stream():
        check(len(body) + len(piece))
        hold(len(body) + len(piece))
        body += piece
    return body


def files_in(body: bytearray, limits: Limits) -> list[bytes | UnreadablePicture]:
    # A parsed value takes up to fifty times its text. Each but the first follows one of these marks.
    if sum(map(body.count, b"[,:")) > (most := _SPARE_VALUES + _VALUES_A_PICTURE * limits.pictures):
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body has over {most:,} JSON values. Send {_FORM}.")
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body is not JSON: {error}. Send {_FORM}.") from None
    match content:
        case {"instances": list(instances)} if len(instances) > limits.pictures:
            raise _too_large(f"{limits.pictures} pictures at most", "--max-pictures")
        case {"instances": list(instances)}:
            return [_file_in(instance) for instance in instances]
    raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body has no list of instances. Send {_FORM}.")


def _file_in(instance: object) -> bytes | UnreadablePicture:
    match instance:  # The other three are how clients of TF Serving write bytes.
        case (
            {"image": str(text)}
            | {"image": {"b64": str(text)}}
            | {"image_bytes": {"b64": str(text)}}
            | {"b64": str(text)}
        ):
            try:
                return _from_base64(text)
            except ValueError:
                return UnreadablePicture(
                    "`image` must be a file's bytes in base64, and never a URL or a path"
                )
    return UnreadablePicture('an instance must be {"image": BASE64}')


def _from_base64(text: str) -> bytes:
    """Takes either alphabet, with or without padding, line breaks, and the prefix of a `data:` URL."""
    start = prefix.end() if (prefix := _DATA_URL.match(text)) else 0
    letters = text.encode("ascii")[start:].translate(_FROM_URL_SAFE, string.whitespace.encode()).rstrip(b"=")
    return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)


def _too_large(limit: str, flag: str) -> HTTPException:
    problem = f"A request may hold {limit}. Send less at once, or raise the server's {flag}."
    return HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem)
