"""Why one picture is left out while the run goes on."""


class UnreadablePicture(Exception):
    """These bytes hold no picture that can be decoded. The message is the reason."""


class ChangedPicture(UnreadablePicture):
    """The source no longer has what was listed. That says nothing about the listed bytes: do not cache it."""
