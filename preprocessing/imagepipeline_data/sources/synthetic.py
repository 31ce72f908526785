"""Made-up pictures that a model can learn, for trying a cluster or timing a job before there is data."""

import colorsys
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.listing import Listing, Record, Request, table_of
from imagepipeline_data.sources.settings import SyntheticSettings

_SIDE = 64
_BLOTCHES = 8
_GOLDEN_RATIO = 0.6180339887  # Steps of this size keep any number of hues and angles apart.


def list_synthetic(settings: SyntheticSettings, request: Request) -> Listing:
    return Listing(table_of(synthetic_records(settings, request)))


def synthetic_records(settings: SyntheticSettings, request: Request) -> Iterator[Record]:
    digits = len(str(settings.classes - 1))

    def record(number: int) -> Record:
        index, kind = divmod(number, settings.classes)
        label, member = f"class_{kind:0{digits}d}", f"{settings.seed} {kind} {index}"
        identity = sha1_of(f"synthetic {member}".encode())  # These three numbers determine the picture.
        return Record(
            f"{label}/{index}",
            label if request.labelled else None,
            identity,
            None,
            "synthetic",
            member=member,
        )

    return map(record, range(settings.pictures))


def draw_pictures(records: Iterable[Record]) -> Iterator[bytes]:
    """Stripes of the class's colour and angle, under blotches that keep any two from being duplicates."""
    for record in records:
        seed, kind, index = map(int, str(record.member).split())
        blotches = np.random.default_rng([seed, kind, index]).normal(0, 40, (_BLOTCHES, _BLOTCHES, 1))
        values = _stripes(kind) + blotches.repeat(_SIDE // _BLOTCHES, 0).repeat(_SIDE // _BLOTCHES, 1)
        yield b"P6 %d %d 255\n" % (_SIDE, _SIDE) + values.clip(0, 255).astype(np.uint8).tobytes()


@functools.lru_cache(maxsize=256)
def _stripes(kind: int) -> np.ndarray:
    turn = kind * _GOLDEN_RATIO % 1
    rows, columns = np.mgrid[:_SIDE, :_SIDE]
    wave = np.sin(rows * np.cos(np.pi * turn) + columns * np.sin(np.pi * turn))
    return 255 * np.array(colorsys.hsv_to_rgb(turn, 0.6, 0.7)) + 30 * wave[..., None]
