"""Why one picture is left out while the run goes on."""


class UnreadablePicture(Exception):
    """These bytes hold no picture that can be decoded. The message is the reason."""


class UnreadableForNow(UnreadablePicture):
    """The cause may lie with the host or the source instead of the bytes, so it must not be cached."""


class ChangedPicture(UnreadableForNow):
    """The source no longer has what was listed."""
