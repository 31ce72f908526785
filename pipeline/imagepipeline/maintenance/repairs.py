"""The repairs that `verify --repair` makes. Each returns whether the damage is gone."""

import html
from collections.abc import Callable
from contextlib import suppress

from imagepipeline.artifacts.evaluations import LINKED_FROM_REPORT, REPORT, VERDICT, WAITING, VerdictSummary
from imagepipeline.artifacts.history import Verdict
from imagepipeline.artifacts.metrics import METRICS
from imagepipeline.maintenance.pins import repair_pin
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged, read_stored
from imagepipeline_data.storage.layout import LEASES
from imagepipeline_data.storage.leases import hold
from imagepipeline_data.storage.outputs import Output


def set_aside(store: Store, thing: Location, damage: Damaged) -> bool:
    store.set_aside(thing, damage)
    return True


def restore(store: Store, twin: Location, read: Callable[[Location], object], damage: Damaged) -> bool:
    """Restores a journal's entry from its copy, or the copy from the entry.

    The damaged file is replaced in one step, since a writer could take its number while it was away.
    """
    try:
        read(twin)
    except Damaged:
        return False
    store.replace(damage.file, read_stored(twin))
    return True


def pin_again(store: Store, damage: Damaged) -> bool:
    repair_pin(store, damage)
    return True


def renew_lease(store: Store, damage: Damaged) -> bool:
    """Whoever takes a lease removes its older entries. If somebody holds it, their next renewal does."""
    name = damage.file.parent.path.removeprefix(f"{LEASES.at(store).path}/")
    with suppress(RetriableError), hold(store, name, wait_seconds=0):
        pass
    return True


def replace_report(store: Store, verdict: Verdict, damage: Damaged) -> bool:
    """Puts what the history remembers in place of a version's report, so that the version can be exported."""
    folder = (store / verdict.report).parent
    lines = ["The full report was damaged. The history kept these reasons:", *verdict.reasons]
    paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Version {verdict.version}</title>'
        f"<h1>Promoted to version {verdict.version}</h1>{paragraphs}</html>"
    ).encode()
    files = {REPORT: page}
    for name in (REPORT, VERDICT, METRICS, WAITING, *LINKED_FROM_REPORT):
        with suppress(Damaged):  # The damage may lie in another file of the folder.
            files[name] = Output.open(folder).read_bytes(name)

    def write(draft: Location) -> VerdictSummary:
        for name, data in files.items():
            (draft / name).write_bytes(data)
        return VerdictSummary(run=verdict.run)

    store.set_aside(folder, damage)
    store.build(folder, write)
    return True
