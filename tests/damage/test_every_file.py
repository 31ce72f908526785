"""Whichever stored file is damaged and however, a user gets the right answer or an error that names it.

Each kind of file is damaged in one way, chosen by seed. With EVERY_WAY=1 it is damaged in all four.
"""

import json
import os
import random
import re
from collections import defaultdict
from pathlib import Path

import pytest

from imagepipeline.artifacts import layout
from imagepipeline_data import cache
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage import layout as data
from imagepipeline_data.storage.claims import ByConditionalWrite
from imagepipeline_data.storage.local import LocalFileSystem
from tests.damage.uses import USES, Refused, User, build_store, fresh_copy
from tests.support.damage import WAYS, command, damage

KINDS = (
    *(layout.RUNS, layout.STAGE_RESULTS, layout.PINS, layout.REQUESTS, layout.DATASETS, layout.EXPORTS),
    *(layout.TRAININGS, layout.CHECKPOINTS, layout.FEATURES, layout.PREDICTIONS, layout.PREDICTION_SEGMENTS),
    *(layout.EVALUATIONS, layout.VERDICTS, layout.HISTORIES, layout.VERSIONS, layout.SECRETS),
    *(layout.CONVERSIONS, data.PICTURES, data.HASHES, data.LEDGERS, data.LEASES, data.RECEIPTS),
    *(layout.BACKBONES, data.UPGRADED, layout.REVIEWS, layout.REVIEWED_PICTURES),
)
ELSEWHERE = {
    *(data.DOWNLOADS, data.COMMONS_CHOICES, data.COMMONS_LISTINGS, data.COMMONS_PAUSES),  # The Commons suite
    *(layout.WEIGHTS, layout.ENVIRONMENTS, layout.EXAMPLES, data.SCANS, data.FORMAT_1_SCANS, data.SURVEYS),
    layout.TEXTS,  # test_siglip.py
    data.BUNDLES,  # The S3 suite
}
NEVER_READ_AGAIN = {*layout.SCRATCH, layout.RANKINGS, layout.SCORING_PAGES, layout.TRASH, data.DAMAGED}
BEYOND_REPAIR = {layout.VERSIONS, layout.BACKBONES, layout.SECRETS, layout.REVIEWED_PICTURES}
STOPS_WORK = {*BEYOND_REPAIR, layout.RUNS, layout.HISTORIES, layout.VERDICTS, data.LEDGERS, layout.REVIEWS}
"""Damage to any other kind must cost only time."""
LISTED = {*BEYOND_REPAIR, layout.RUNS, *layout.OUTPUTS, layout.HISTORIES, data.LEDGERS, layout.REVIEWS} - {
    layout.PREDICTIONS  # Without its summary, this is a cache.
}
"""Something says that these files must exist, so that `verify` can miss them."""


@pytest.fixture(scope="module", autouse=True)
def _catalogues_from_the_first_segment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "_MOST_UNCATALOGUED", 0)
        yield


@pytest.fixture(autouse=True)
def _no_run_is_beside_gc(monkeypatch):
    monkeypatch.setattr(ByConditionalWrite, "notice_seconds", 0.5)


@pytest.fixture(scope="module")
def original(tmp_path_factory, place_for_a_store):
    """It is on a disk, as are the controls, wherever the damaged copies are."""
    return build_store(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def controls(original, tmp_path_factory):
    """For each use: its answer on the whole store, and the paths that it opens, asks after or lists."""
    found = {}
    for use in USES:
        folder = tmp_path_factory.mktemp("control")
        user, touched = fresh_copy(original, folder, folder / "store"), set()
        with pytest.MonkeyPatch.context() as patch:
            for name in ("open", "stat", "entries"):
                patch.setattr(LocalFileSystem, name, recording(getattr(LocalFileSystem, name), touched))
            answer = use(user)
        found[use] = answer, {os.path.relpath(path, user.store.path) for path in touched}
    return found


def recording(method, touched):
    return lambda files, path: touched.add(path) or method(files, path)


def one_of_each_name(original, kind, controls):
    """Of the files whose paths differ only by their keys, the one that the most uses touch.

    TensorBoard's event files are left out: only TensorBoard reads them, and it skips what is damaged.
    """
    alike = defaultdict(list)
    for file in sorted(filter(Path.is_file, original.rglob("*"))):
        if layout.locate(Store.at(original), Location.parse(file))[0] == kind and "tfevents" not in file.name:
            path = str(file.relative_to(original))
            model = path.split("/")[1] if kind in (layout.RUNS, layout.STAGE_RESULTS) else ""
            alike[model, re.sub(r"[0-9a-f]{24,}|\d{8}T\d{6}-\w{8}|(?<=^runs/)\w+", "", path)].append(path)
    return [
        max(paths, key=lambda path: sum(path in touched for _, touched in controls.values()))
        for paths in alike.values()
    ]


def test_no_kind_is_forgotten():
    assert {*KINDS, *ELSEWHERE, *NEVER_READ_AGAIN} == set(layout.ALL)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.path)
def test_damage_gives_the_right_answer_or_an_error_that_names_the_file(
    kind, original, controls, tmp_path, place_for_a_store
):
    place = place_for_a_store(tmp_path / "damaged/store")
    paths, faults = one_of_each_name(original, kind, controls), []
    assert paths
    for number, path in enumerate(paths):
        seed = f"{kind.path} {number}"
        for way in WAYS if os.environ.get("EVERY_WAY") else [random.Random(seed).choice(WAYS)]:

            def damaged(path=path, way=way, seed=seed):
                user = fresh_copy(original, tmp_path / "damaged", place)
                return user, damage(user.store / path, way, seed)

            found = [fault_of_verify(*damaged(), kind, way)]
            found += [
                fault_of(use, answer, *damaged(), kind)
                for use, (answer, touched) in controls.items()
                if path in touched
            ]
            faults += [f"{path}, {way}: {fault}" for fault in found if fault]
    assert not faults, "\n".join(faults)


def fault_of(use, expected, user, file, kind):
    try:
        answer = use(user)
    except Refused as error:
        is_fair = str(file) in str(error) and (kind in STOPS_WORK or not file.exists())
        is_fair &= not (
            kind == layout.BACKBONES and use in (User.run_unchanged, User.retrain)
        )  # They store it.
        return None if is_fair else f"{use.__name__} said {error}"
    return None if answer == expected else f"{use.__name__} gave {answer}, not {expected}"


def fault_of_verify(user, file, kind, way):
    ended = command("verify", "--store", user.store, "--json")
    named = {each["file"] for each in json.loads(ended.stdout)["problems"] if each["status"] == "damaged"}
    may_pass = way == "removed" and (kind not in LISTED or file.name.endswith(".copy"))
    may_pass |= way == "flipped" and file.name.endswith(".npz")  # Zip's checksums leave out its dates.
    if (ended.code, named) != (1, {str(file)}) and not (may_pass and not ended.code):
        return f"verify said {ended.stdout}"
    repaired = command("verify", "--repair", "--store", user.store)
    if repaired.code != (kind in BEYOND_REPAIR):
        return f"verify --repair said {repaired.stdout}"
    if command("verify", "--store", user.store).code != repaired.code:
        return "verify --repair did not do what it said"
    return None
