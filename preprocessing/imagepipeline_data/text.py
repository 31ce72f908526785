"""Text files as editors and spreadsheets save them."""

from typing import NamedTuple


class Text(NamedTuple):
    content: str
    encoding: str


def text_from(data: bytes) -> Text:
    """Reads in the encoding of a byte-order mark, or else UTF-8, or else Windows-1252."""
    from bs4.dammit import UnicodeDammit

    if not data:  # Beautiful Soup 4.14 would log that it could not decode it.
        return Text("", "utf-8")

    read = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    return Text(read.unicode_markup or "", read.original_encoding or "utf-8")
