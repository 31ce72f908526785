"""Frozen backbones. Each is stored once, however many exports, trainings and versions refer to it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from pydantic import Field

from imagepipeline.artifacts import layout
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.outputs import SUMMARY, Output

Form = Literal["keras", "onnx", "int8"]
"""An int8 backbone gives other features than the one that it was made from, so it has a key of its own."""

KERAS_ARCHITECTURE, KERAS_WEIGHTS = "backbone.json", "backbone.weights.h5"


class LayerRow(NamedTuple):
    name: str
    kind: str
    weights: int


class BackboneSummary(Document):
    """Describes the Keras form, as far as putting a head on it without TensorFlow needs."""

    settings_keys: list[str] = Field(default_factory=list)
    """Each stands for settings that are known to build this backbone."""
    feature_width: int
    parameters: int
    layers: list[LayerRow]
    digests: list[str]
    """The SHA-256 of each array of weights."""


def backbone_folder(store: Store, form: Form, key: str) -> Location:
    return layout.BACKBONES.at(store, f"{form}-{key}")


def folders_of(store: Store, key: str) -> set[Location]:
    return {backbone_folder(store, form, key) for form in get_args(Form)}


def backbone_summary(store: Store, key: str) -> BackboneSummary:
    return Output.open(backbone_folder(store, "keras", key)).summary_as(BackboneSummary)


def keys_built_by(store: Store, settings_key: str) -> Iterator[str]:
    for folder, _ in layout.BACKBONES.find(store):
        form, _, key = folder.name.partition("-")
        with suppress(Damaged):
            if form == "keras" and settings_key in backbone_summary(store, key).settings_keys:
                yield key


def note_built_by(store: Store, key: str, settings_key: str) -> None:
    """A note that is lost to a race only has the backbone built once more."""
    stored = Output.open(backbone_folder(store, "keras", key))
    known = sorted({*stored.summary_as(BackboneSummary).settings_keys, settings_key})
    store.replace(stored.folder / SUMMARY, stored.amended(stored.summary | {"settings_keys": known}, []))


def damage_in(folder: Location, *, quick: bool = False) -> Damaged | None:
    """Returns what is wrong with this form of a backbone. One that was never stored counts as missing."""
    try:
        output = Output.open(folder)
        output.check_sizes() if quick else output.check()
    except Damaged as damage:
        return damage
    return None


def ensure_stored(store: Store, folder: Location, write: Callable[[Location], Document]) -> Output:
    """Stores a form unless it is there and whole. A damaged one stays until its replacement is written."""
    if not (damage := damage_in(folder)):
        return Output.open(folder)
    if not folder.exists():
        return store.build(folder, write)
    with store.attempt() as scratch:
        store.build(scratch, write)
        if damage_in(folder):  # Another run may have replaced it meanwhile.
            store.set_aside(folder, damage)
        store.publish(scratch, folder)
    return Output.open(folder)
