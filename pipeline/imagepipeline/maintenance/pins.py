"""Reads a run's pins, damaged ones included: a pin's name is the key of the path that it holds."""

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.pins import Pin
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged


def pins_of(store: Store, run: Location, *, repair: bool) -> set[Location]:
    pinned: set[Location | None] = set()
    for file, _ in layout.PINS.find(store, run.parent.name, run.name):
        try:
            pinned.add(store / Pin.read(file).path)
        except Damaged as damage:
            pinned.add(repair_pin(store, damage) if repair else _target_of(store, file))
    return set(filter(None, pinned))


def repair_pin(store: Store, damage: Damaged) -> Location | None:
    """Writes the pin again, and returns what it pins. None if there is no such thing, at least yet."""
    target = _target_of(store, damage.file)
    store.set_aside(damage.file, damage)
    if target:
        store.write_once(damage.file, Pin(path=store.relative(target)).encode())
    return target


def _target_of(store: Store, pin: Location) -> Location | None:
    kinds = (*layout.OUTPUTS, layout.CHECKPOINTS, layout.VERSIONS, layout.BACKBONES, layout.WEIGHTS)
    things = {thing for kind in kinds for thing, _ in kind.find(store)}
    things |= {segment.parent for kind in layout.CACHES for segment, _ in kind.find(store)}
    return next((thing for thing in things if pin.name == f"{key_of(store.relative(thing))}.json"), None)
