"""What happens when work meets a damaged file: it is made again, or the error says what to do."""

from collections.abc import Callable
from typing import TypeVar

from imagepipeline.artifacts import layout
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.layout import DOWNLOADS

T = TypeVar("T")


def retry_after_repair(store: Store, work: Callable[[], T], remake: Callable[[], object] = lambda: None) -> T:
    """Does `work`. Whatever it finds damaged is set aside, and `work` starts again after `remake`.

    Raises Damaged for what cannot be made again, and for a file that is no better the second time.
    """
    met: set[Location] = set()
    while True:
        try:
            if met:
                remake()
            return work()
        except Damaged as damage:
            found = layout.locate(store, damage.file)
            if not found or not found[0].is_rebuildable or damage.file in met:
                raise with_way_out(damage) from None
            met.add(damage.file)
            store.set_aside(found[1], damage)


def with_way_out(damage: Damaged) -> Damaged:
    kind = layout.kind_of(damage.file)
    if kind is None:  # Of all that has checksums, only an export leaves the store.
        advice = "Get a good copy of it, as `imagepipeline models export` writes one."
    elif kind == DOWNLOADS:  # A run holds offsets into its downloads.
        advice = "Start a new run, which downloads its pictures again."
    else:
        advice = kind.recovery_advice or "Run `imagepipeline verify --repair`, and then try again."
    return damage if advice in str(damage) else type(damage)(f"{damage} {advice}", damage.file.uri)
