"""Frees the copies of a frozen backbone that each version of format 2 holds.

Such a version first gains a head, and then a summary that lists the head in place of the copies. Replacing
the summary is the one step that changes what is read, so a kill loses nothing. The copies go only later,
since a reader may hold the old summary. Format 1 has no checksums to vouch for a version, so it stays.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.backbones import backbone_folder, backbone_summary, damage_in, ensure_stored
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    BACKBONE_ONNX,
    FORMER_MODEL_KEY,
    HEAD_ONNX,
    HEAD_WEIGHTS,
    INT8,
    MODEL,
    ONNX,
    digests_in_model,
    encode_head,
)
from imagepipeline.artifacts.conversions import ConversionSummary
from imagepipeline.artifacts.exports import key_of_files
from imagepipeline.artifacts.registry import Registry, model_names
from imagepipeline.artifacts.versions import OLD_HEAD, SAVED_MODEL, Version
from imagepipeline_data.progress import activity
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.leases import hold
from imagepipeline_data.storage.outputs import SUMMARY, Output

_COPIES = (MODEL, OLD_HEAD, ONNX, INT8, SAVED_MODEL)

log = logging.getLogger(__name__)


def share_backbones(store: Store, *, dry_run: bool) -> list[Location]:
    """Makes old versions refer to their stored backbones. Returns the copies that they then do not need."""
    copies = []
    for version in _versions(store) if find_spec("tensorflow") else ():
        with suppress(Damaged):  # `verify` reports it.
            if _repeats_a_stored_backbone(version):
                if not dry_run:
                    with activity(f"freeing version {version.number} of {version.name} from its backbone"):
                        _make_reference(version)
                copies += _copies_in(version)
    return copies


def unneeded_copies(store: Store, deadline: float) -> Iterator[Location]:
    """Yields the copies that no summary has listed since `deadline`, unless what replaces them is damaged."""
    for version in _versions(store):
        with suppress(Damaged):
            if FORMER_MODEL_KEY in version.files.summary and (copies := _copies_in(version)):
                summary = (version.folder / SUMMARY).stat()
                if summary and summary.modified_ns / 1e9 <= deadline and not version.damage():
                    yield from copies


def _versions(store: Store) -> Iterator[Version]:
    for name in model_names(store):
        with suppress(Damaged):
            yield from (version for version in Registry(store, name).versions() if not version.is_pruned)


def _copies_in(version: Version) -> list[Location]:
    return [version.folder / name for name in _COPIES if (version.folder / name).exists()]


def _repeats_a_stored_backbone(version: Version) -> bool:
    store, files, classifier = version.store, version.files, version.classifier
    if not (files.files and files.has(MODEL) and classifier.backbone_key and classifier.weights):
        return False
    key, frozen = classifier.backbone_key, classifier.quantized_from or classifier.backbone_key
    forms = [backbone_folder(store, "keras", frozen)]
    forms += [backbone_folder(store, "int8", key)] if classifier.quantized_from else []
    if any(map(damage_in, forms)) or version.damage():
        return False
    with files.local_copy(MODEL) as file:
        return Counter(backbone_summary(store, frozen).digests) <= Counter(digests_in_model(file))


def _make_reference(version: Version) -> None:
    from imagepipeline.model.network import join, load_model
    from imagepipeline.model.placement import on_the_cpu
    from imagepipeline.runtime.graphs import part_of

    store, folder, files, classifier = version.store, version.folder, version.files, version.classifier

    def write_backbone(draft: Location) -> ConversionSummary:
        (draft / BACKBONE_ONNX).write_bytes(part_of(files.read_bytes(ONNX), "pixels", "features"))
        return ConversionSummary()

    with on_the_cpu():
        model = load_model(classifier)
        network = join(model.get_layer("backbone"), head := model.get_layer("head"))
    new = {ARCHITECTURE: network.to_json().encode(), HEAD_WEIGHTS: encode_head(head.get_weights())}
    if files.has(ONNX):
        new[HEAD_ONNX] = part_of(files.read_bytes(ONNX), "features", "probabilities")
        if not classifier.quantized_from:  # A run that trains nothing converts nothing.
            ensure_stored(store, backbone_folder(store, "onnx", str(classifier.backbone_key)), write_backbone)
    summary = files.summary | {FORMER_MODEL_KEY: key_of_files([folder / MODEL])}
    kept = {path: each for path, each in (files.files or {}).items() if path.split("/")[0] not in _COPIES}
    with hold(store, layout.GC_LEASE):
        if Output.open(folder) == files and not version.is_pruned:  # Another command may have been quicker.
            for name, data in new.items():
                store.replace(folder / name, data)
            store.replace(folder / SUMMARY, replace(files, files=kept).amended(summary, new))
            log.info("Version %d of %s now shares the stored backbone", version.number, version.name)
