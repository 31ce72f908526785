"""The one S3 client. botocore reads profiles, proxies and CA bundles as Amazon's own tools do."""

import base64
import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import botocore.session
import urllib3
from botocore import UNSIGNED, exceptions, handlers, utils
from botocore.config import Config
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.credentials import RefreshableCredentials

from imagepipeline_data.errors import RetriableError, UserError

PARALLEL_REQUESTS = 16
_CREDENTIALS = "Check the credentials, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE"
_NO_ANSWER = (
    *(exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError),
    urllib3.exceptions.HTTPError,
)


class Client:
    def __init__(self) -> None:
        session = botocore.session.Session()
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
        settings = session.full_config, session.get_scoped_config()
        self._endpoint = ConfiguredEndpointProvider(*settings, "s3").provide()
        if self._endpoint and ".amazonaws." not in urlsplit(self._endpoint).netloc:
            session.get_component("credential_provider").remove("iam-role")  # It asks a metadata server.
        self._credentials = session.get_credentials()
        config = Config(
            connect_timeout=10,
            read_timeout=60,
            retries={
                "mode": "standard",
                "total_max_attempts": session.get_config_variable("max_attempts") or 5,
            },
            max_pool_connections=4 * PARALLEL_REQUESTS,
            signature_version=None if self._credentials else UNSIGNED,
            # Few servers but Amazon's take its newer checksums, and stored files have their own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self.api = session.create_client("s3", os.environ.get("AWS_REGION"), config=config)
        self.api.meta.events.unregister("before-call.s3", handlers.add_expect_header)  # A round trip more.
        self.api.meta.events.register("before-call.s3.DeleteObjects", _add_md5)

    def variables(self) -> dict[str, str]:
        """Returns what a process on another host needs. A role's keys expire, so it must find its own."""
        found = {"AWS_ENDPOINT_URL_S3": self._endpoint, "AWS_REGION": self.api.meta.region_name}
        if self._credentials and not isinstance(self._credentials, RefreshableCredentials):
            names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
            found |= zip(names, self._credentials.get_frozen_credentials(), strict=False)
        return {name: value for name, value in found.items() if value}


class Unmet(RetriableError):
    """The server has declined a request's condition or range."""

    was_repeated = False


class Unsupported(UserError):
    """The server does not implement a request."""


def client() -> Client:
    """Returns this process's client for the present environment. Call it within `explained`."""
    settings = ((name, os.environ[name]) for name in os.environ if _is_setting(name))
    return _client_for(os.getpid(), *settings)


@functools.lru_cache(maxsize=4)
def _client_for(*_whose: object) -> Client:
    try:
        return Client()
    except ValueError as error:
        raise UserError(f"The settings for S3 are wrong: {error}. Check AWS_ENDPOINT_URL.") from None


def _is_setting(name: str) -> bool:
    return name.startswith("AWS_") or name.endswith(("_proxy", "_PROXY"))


@contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turns botocore's errors into ours, and a missing object into FileNotFoundError."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _from_answer(error, uri) from None
    except exceptions.SSLError as error:
        raise UserError(
            f"S3's certificate was not accepted for {uri}: {error}. Name its authority in AWS_CA_BUNDLE."
        ) from None
    except _NO_ANSWER as error:
        raise RetriableError(
            f"S3 gave no answer for {uri}: {error}. Check AWS_ENDPOINT_URL, and any proxy."
        ) from None
    except exceptions.ParamValidationError as error:
        raise UserError(f"Cannot use {uri}: {error}. Check the bucket's name.") from None
    except exceptions.BotoCoreError as error:
        raise UserError(f"Cannot use {uri}: {error}. {_CREDENTIALS}.") from None


def _from_answer(error: exceptions.ClientError, uri: str) -> Exception:
    code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
    if code in ("NoSuchBucket", "InvalidBucketName"):
        return UserError(f"Cannot use {uri}: {error}. Check the bucket's name.")
    if status == 404:
        return FileNotFoundError(2, os.strerror(2), uri)
    if status in (412, 416):
        unmet = Unmet(f"{uri} changed during a request: {error}. Try again.")
        unmet.was_repeated = bool(error.response["ResponseMetadata"].get("RetryAttempts"))
        return unmet
    if status == 501:
        return Unsupported(f"This S3 server cannot do what {uri} needs: {error}. Use another.")
    if status in (301, 400, 401, 403, 407) and code != "RequestTimeout":
        return UserError(f"S3 refuses {uri}: {error}. {_CREDENTIALS}, their rights, and AWS_REGION.")
    return RetriableError(f"S3 failed on {uri}: {error}. Try again.")


def _parse_time(text: str) -> datetime:
    """botocore's own parser takes most of a long listing's time."""
    return datetime.fromisoformat(text) if text[4:5] == "-" else utils.parse_timestamp(text)


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """botocore no longer sends this header since 1.36, and older servers demand it."""
    digest = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()
