"""Spares the decoder the parts of a progressive JPEG that do not show at an eighth of its size.

At that size a block of brightness becomes one pixel, its mean. libjpeg still reads every scan of finer
detail, which is most of the file and of the time.
"""

import re

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_FRAME, _SCAN, _END = b"\xff\xc2", b"\xff\xda", b"\xff\xd9"


def without_fine_detail(jpeg: bytes) -> bytes:
    """A file that is cut short comes back as it is, for the decoder to refuse."""
    kept, brightness, start = [jpeg[:2]], b"", 2
    while (kind := jpeg[start : start + 2]) != _END:
        header_end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        if not (_MARKER.match(kind) and (following := _MARKER.search(jpeg, header_end))):
            return jpeg
        header = jpeg[start + 4 : header_end]
        if kind == _FRAME:
            brightness = header[6:7]
        if not (kind == _SCAN and _is_fine_detail(header, brightness)):
            kept.append(jpeg[start : following.start()])
        start = following.start()
    return b"".join([*kept, _END])


def _is_fine_detail(scan: bytes, brightness: bytes) -> bool:
    """The first scan of detail stays, since without any libjpeg blurs the means."""
    first_coefficient, _, bits = scan[-3:]
    is_refinement = bits >> 4 > 0
    return scan[:2] == b"\x01" + brightness and first_coefficient > (0 if is_refinement else 1)
