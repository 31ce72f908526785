"""Draws an SVG file from its own bytes alone."""

import io
import os
import re
from xml.etree import ElementTree

import resvg_py
from PIL import Image

from imagepipeline_data.images.unreadable import UnreadablePicture

_NAMESPACE = "http://www.w3.org/2000/svg"
_PROBE_SIDE = 128
_LONGEST_SIDE = 8192
_HTML = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.IGNORECASE)


def render_svg(data: bytes, side: int) -> Image.Image:
    """The drawing with a shorter side of about twice `side`, whatever size it claims for itself."""
    root = _parse(data)
    for element in root.iter():
        _drop_outside_links(element)
    text = ElementTree.tostring(root, encoding="unicode")
    has_text = root.find(".//{*}text") is not None

    def draw(longer_side: int) -> Image.Image:
        png = resvg_py.svg_to_bytes(
            text,
            width=longer_side,
            height=longer_side,
            dpi=96,
            skip_system_fonts=not has_text,
            resources_dir=os.devnull,  # resvg tries even `#name` as a file, and below this there are none.
        )
        return Image.open(io.BytesIO(png), formats=["PNG"])

    proportions = draw(_PROBE_SIDE).size
    drawing = draw(min(2 * side * max(proportions) // min(proportions), _LONGEST_SIDE))
    drawing.format = "SVG"
    return drawing


def _parse(data: bytes) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(data.lstrip())  # Loads no external entity, and bounds internal ones.
    except ElementTree.ParseError as error:
        problem = f"the file is neither a picture nor well-formed SVG: {error}"
    else:
        if root.tag == "svg":
            root.set("xmlns", _NAMESPACE)
        if root.tag in ("svg", f"{{{_NAMESPACE}}}svg"):
            return root
        problem = "the file is XML, not a picture"
    raise UnreadablePicture("the file is an HTML page, not a picture" if _HTML.search(data) else problem)


def _drop_outside_links(element: ElementTree.Element) -> None:
    """resvg never uses the network, but it would open a local file."""
    loads_files = element.tag.rpartition("}")[2] in ("image", "feImage")
    for name, target in list(element.attrib.items()):
        if loads_files and name.rpartition("}")[2] == "href" and not _is_inside(target):
            del element.attrib[name]


def _is_inside(target: str) -> bool:
    return re.match(r"\s*data:[^,#]*,|#[\w.:-]+$", target) is not None
