"""What the server takes on, which bounds its memory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    megabytes: int = 32
    """Of one request's body."""
    pictures: int = 64
    """In one request."""
    requests: int = 32
    """That are being read, waiting or being answered."""
    upload_seconds: float = 30
