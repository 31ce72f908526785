"""Frees the model files of old versions. Their facts, lists of pictures and reports stay."""

from contextlib import suppress
from datetime import UTC, datetime

from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.old_formats import upgrade
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.versions import MODEL_FILES, PRUNED, Pruned, Version
from imagepipeline_data.storage.damage import Damaged


def prune_versions(registry: Registry, keep: int, *, dry_run: bool = False) -> dict[int, int]:
    """Frees the models of all versions that are not spared, and returns the bytes freed by version."""
    registry.version_in(registry.history())
    if not dry_run:
        upgrade(registry.store)
    freed = {}
    with registry.old_versions_held() as lease:
        history = registry.history()
        for number in sorted(history.promotions.keys() - _spared(history, keep)):
            version = registry.version_in(history, number)
            sizes = [entry.size for path, entry in version.folder.walk() if path.split("/")[0] in MODEL_FILES]
            if version.is_pruned and not sizes:
                continue
            freed[number] = sum(sizes)
            if not dry_run:
                lease.check()
                _prune(version, history.promotions[number].weights)
    return freed


def _spared(history: History, keep: int) -> set[int]:
    """A rollback to a spared version brings its baseline back into use, so that is spared too."""
    spared = {*history.references, *sorted(history.promotions, reverse=True)[:keep]}
    while more := {each for number in spared if (each := history.promotions[number].baseline)} - spared:
        spared |= more
    return spared


def _prune(version: Version, weights: str | None) -> None:
    """The marker comes first, so that a version that is half pruned never passes for a damaged one."""
    with suppress(Damaged):
        weights = weights or version.weights_key()
    version.store.replace(version.folder / PRUNED, Pruned(at=datetime.now(UTC), weights=weights).encode())
    for name in MODEL_FILES:
        (version.folder / name).remove()
    version.secrets_file.remove()
