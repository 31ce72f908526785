"""Spares the decoder the parts of a progressive JPEG that do not show at an eighth of its size.

At that size a block of brightness becomes one pixel, its mean. libjpeg still reads every scan of finer
detail, which is most of the file and of the time.
"""

from imagepipeline_data.images.scans import END, PROGRESSIVE_FRAME, SCAN, segments


def without_fine_detail(jpeg: bytes) -> bytes:
    """A file that is cut short comes back as it is, for the decoder to refuse."""
    kept, brightness = [jpeg[:2]], b""
    for kind, header, start, end in segments(jpeg):
        if kind == PROGRESSIVE_FRAME:
            brightness = header[6:7]
        if not (kind == SCAN and _is_fine_detail(header, brightness)):
            kept.append(jpeg[start:end])
    return b"".join(kept) if kept[-1] == END else jpeg


def _is_fine_detail(scan: bytes, brightness: bytes) -> bool:
    """The first scan of detail stays, since without any libjpeg blurs the means."""
    if len(scan) != 6:  # A scan of detail has one component.
        return False
    first_coefficient, _, bits = scan[-3:]
    is_refinement = bits >> 4 > 0
    return scan[:2] == b"\x01" + brightness and first_coefficient > (0 if is_refinement else 1)
