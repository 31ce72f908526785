"""Reads the pictures out of a request in KServe's V1 protocol."""

import asyncio
import base64
import json
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from imagepipeline.serve.limits import Limits
from imagepipeline_data.images.unreadable import UnreadablePicture

_FORM = '{"instances": [{"image": BASE64}]}'


async def read_body(request: Request, limits: Limits) -> bytearray:
    def check(size: int) -> None:
        if size > limits.megabytes << 20:
            raise _too_large(f"{limits.megabytes} MB", "--max-megabytes")

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.upload_seconds):
            async for piece in request.stream():
                body += piece
                check(len(body))
    except (TimeoutError, ClientDisconnect):
        problem = f"The request did not arrive whole within {limits.upload_seconds:g} s."
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, problem) from None
    return body


def files_in(body: bytearray, limits: Limits) -> list[bytes | UnreadablePicture]:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body is not JSON: {error}. Send {_FORM}.") from None
    match content:
        case {"instances": list(instances)} if len(instances) > limits.pictures:
            raise _too_large(f"{limits.pictures} pictures", "--max-pictures")
        case {"instances": list(instances)}:
            return [_file_in(instance) for instance in instances]
    raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body has no list of instances. Send {_FORM}.")


def _file_in(instance: object) -> bytes | UnreadablePicture:
    match instance:  # The other two are how clients of TF Serving write bytes.
        case {"image": str(text)} | {"image": {"b64": str(text)}} | {"image_bytes": {"b64": str(text)}}:
            try:
                return base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                return UnreadablePicture(
                    "`image` must be a file's bytes in base64, and never a URL or a path"
                )
    return UnreadablePicture('an instance must be {"image": BASE64}')


def _too_large(limit: str, flag: str) -> HTTPException:
    problem = f"A request may hold {limit} at most. Send less at once, or raise the server's {flag}."
    return HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem)
