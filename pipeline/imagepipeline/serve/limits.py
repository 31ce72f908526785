"""What the server takes on, which bounds its memory and how long a request can occupy it."""

from dataclasses import dataclass

_ENVELOPE_BYTES = 64


@dataclass(frozen=True)
class Limits:
    megabytes: int = 32
    """Of one request's body."""
    pictures: int = 64
    """In one request."""
    requests: int = 32
    """That have arrived whole, and have no answer yet."""
    megapixels: int = 64
    """In one picture. A JPEG may have four times as many."""
    seconds: float = 60
    """From a request's last byte to its answer."""
    upload_seconds: float = 30

    @property
    def file_bytes(self) -> int:
        """The size of the largest file that fits in a request, where base64 makes it a third larger."""
        return ((self.megabytes << 20) - _ENVELOPE_BYTES) // 4 * 3

    @property
    def held_bytes(self) -> int:
        """Of all bodies together, until their pictures are decoded."""
        return max(2, self.requests // 4) * self.megabytes << 20

    @property
    def picture_seconds(self) -> float:
        """To decode one picture."""
        return self.seconds / 6
