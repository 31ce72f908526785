"""Looks at a sample of a source's pictures, to choose their framing and the range of the deep ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.images.decode import Prepared, size_in_header
from imagepipeline_data.images.framing import Band, Bounds, PlainFrame
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.progress import activity
from imagepipeline_data.sources.listing import records_of
from imagepipeline_data.sources.readers import Pictures, read_pictures

SAMPLE, DEEP_SAMPLE = 64, 256
_MEASURING = PlainFrame((8, 8, 1), "stretch", "own")
_LEAST_KEPT = 0.53  # A square keeps 0.56 of a picture of 16:9, and 0.5 of one of 2:1.
_MANY = 0.25
_ODD_PICTURES = 0.05


class Survey(NamedTuple):
    sizes: list[tuple[int, int]]
    """Widths and heights."""
    bands: list[Band]
    """One for each deep picture."""


def sample_of(records: pa.Table, count: int) -> pa.Table:
    """Takes pictures of each class in turn. It goes by their content, so that new ones change little."""
    order = pc.sort_indices(records, [("label", "ascending"), ("sha1", "ascending")]).to_numpy()
    labels = records["label"].take(order)
    turn = np.arange(len(order)) - pc.index_in(labels, labels).to_numpy()
    chosen = order[np.argsort(turn, kind="stable")[:count]]
    return records.take(np.sort(chosen))  # Tables read forwards.


def survey(records: pa.Table) -> Survey:
    """Reads only the headers of common formats. A picture that cannot be read is passed over."""
    found = Survey([], [])
    if len(arrays := records.filter(pc.field("reader") == "hdf5")):
        from imagepipeline_data.sources.hdf5 import bands_of

        found.bands.extend(bands_of(records_of(arrays)))

    def to_decode() -> Pictures:
        for file in read_pictures(records):
            if isinstance(file, bytes) and (size := size_in_header(file)):
                found.sizes.append(size)
            else:
                yield file

    with activity("measuring a sample of the pictures"):
        for each in prepare_all(to_decode(), _MEASURING):
            if isinstance(each, Prepared):
                found.sizes.append((each.traits.width, each.traits.height))
                found.bands.extend([each.traits.band] if each.traits.band else [])
    return found


def crop_drops_much(sizes: Sequence[tuple[int, int]], shape: Sequence[int]) -> bool:
    """Whether a centre crop to this height and width would drop about half or more of many pictures."""
    excess = (width / height * shape[0] / shape[1] for width, height in sizes)
    return sum(min(each, 1 / each) < _LEAST_KEPT for each in excess) >= max(_MANY * len(sizes), 1)


def range_of(bands: Sequence[Band]) -> Bounds | None:
    """Returns one range for pictures with these bands, or None if that of their type suits them.

    It holds every band but those far from nearly all others, by fences like Tukey's.
    """
    if not bands:
        return None
    lows, highs = np.array([band[:2] for band in bands]).T
    low, high = (
        np.quantile(lows, _ODD_PICTURES, method="higher"),
        np.quantile(highs, 1 - _ODD_PICTURES, method="lower"),
    )
    low, high = lows[lows >= 2 * low - high].min(), highs[highs <= 2 * high - low].max()
    if all(band.white and high - low >= band.white / 2 for band in bands):
        return None
    digits = 1 - math.floor(math.log10(high - low))  # Two of the span, rounded outwards.
    step = 10.0**-digits
    return round(math.floor(low / step) * step, digits), round(math.ceil(high / step) * step, digits)
