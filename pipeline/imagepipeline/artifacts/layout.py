"""Every kind of thing in a store. `gc`, `verify` and the handling of damage all go by this list.

To store something new, add its kind to ALL, and to one of the groups that `gc` frees.
"""

import re

from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage import layout as data
from imagepipeline_data.storage.filesystem import is_claim
from imagepipeline_data.storage.layout import RESTORE, Kind
from imagepipeline_data.storage.outputs import SUMMARY

RUNS = Kind("runs/{name}/{run}", "This run cannot go on. Start a new one, which reuses the work that it did.")
STAGE_RESULTS = Kind("runs/{name}/{run}/{stage}.json")
PINS = Kind("runs/{name}/{run}/pins/{key}.json")
REQUESTS = Kind("runs/{name}/{run}/requests/{name}")
SCORING_PAGES = Kind("runs/{name}/{run}/report.html")
DATASETS = Kind("datasets/{key}")
EXPORTS = Kind("exports/{key}")
CONVERSIONS = Kind("conversions/{key}")
TRAININGS = Kind("trainings/{key}")
CHECKPOINTS = Kind("checkpoints/{key}")
FEATURES = Kind("cache/features/{key}/{segment}")
TEXTS = Kind("cache/texts/{key}/{segment}")
"""The vectors of class names. `gc` keeps them: each takes 3 kB, and making one takes the text model."""
PREDICTIONS = Kind("predictions/{key}")
"""Either the cache of one classifier's predictions, or the output of a task that filled such caches."""
PREDICTION_SEGMENTS = Kind("predictions/{key}/{segment}")
EVALUATIONS = Kind("evaluations/{keys}")
RANKINGS = Kind("rankings/{key}")
"""The page of one `compare`, or the output of a task that timed its candidates."""
VERDICTS = Kind(
    "verdicts/{key}",
    "Restore it from a backup, or run `imagepipeline verify --repair`, which writes a short report instead.",
)
HISTORIES = Kind(
    "registry/{name}/history",
    f"The history says which version is current. {RESTORE} As a last resort, move the model's registry "
    "folder away and train it anew.",
)
VERSIONS = Kind(
    "registry/{name}/versions/{run}",
    "Restore this version from a backup. Or leave it behind: go back to another with `imagepipeline models "
    "rollback`, or train a new one with a new reason in promote.override.",
)
BACKBONES = Kind(
    "registry/@backbones/{name_and_key}",
    "Restore this backbone from a backup, or run a job that uses it, which stores it again.",
)
"""No model can have this name. They lie in the registry, so that a backup of the versions holds them."""
SECRETS = Kind(
    "secrets/{name}/{run}.json", "Restore it from a backup, or train the model again from its job file."
)
REVIEWS = Kind(
    "reviews/{name}/decisions",
    f"It holds what people decided in `review`. {RESTORE} As a last resort, move the model's folder in "
    "reviews away, which forgets every decision.",
)
REVIEWED_PICTURES = Kind(
    "reviews/{name}/pictures/{name}",
    "Restore this picture from a backup. Or undo its decision in `imagepipeline review`, and label it again "
    "from its round.",
)
"""The store's own copy of each picture of a round that a review has labelled."""
WEIGHTS = Kind("weights/{name_and_key}")
ENVIRONMENTS = Kind("environments/{key}")
EXAMPLES = Kind("examples/digits")
TASKS = Kind("tasks/{key}")
TRASH = data.TRASH

OUTPUTS = (
    DATASETS,
    EXPORTS,
    CONVERSIONS,
    TRAININGS,
    PREDICTIONS,
    EVALUATIONS,
    RANKINGS,
    VERDICTS,
    ENVIRONMENTS,
)
"""Folders with a summary, which `gc` frees once they are old and nothing needs them."""
SCRATCH = (data.ATTEMPTS, TASKS)
CACHES = (data.DOWNLOADS, data.PICTURES, FEATURES)
"""`gc` frees these a segment at a time."""
NOTES_ON_SOURCES = (data.HASHES, data.SCANS, data.FORMAT_1_SCANS, data.SURVEYS, data.RECEIPTS)
"""Small tables that save reading a source again, or say which files `score` wrote."""

_INSIDE_OTHERS = (STAGE_RESULTS, PINS, REQUESTS, SCORING_PAGES, PREDICTION_SEGMENTS)

ALL = (
    *_INSIDE_OTHERS,  # First, so that a file is known by its innermost kind.
    *(RUNS, *OUTPUTS, CHECKPOINTS, *SCRATCH, *CACHES, *NOTES_ON_SOURCES, data.DAMAGED, data.UPGRADED, TRASH),
    *(HISTORIES, VERSIONS, BACKBONES, SECRETS, data.LEDGERS, data.LEASES, WEIGHTS, TEXTS, EXAMPLES),
    *(data.COMMONS_CHOICES, data.COMMONS_LISTINGS, data.COMMONS_PAUSES, REVIEWS, REVIEWED_PICTURES),
    data.BUNDLES,
)

GC_LEASE = "gc"


def locate(store: Store, file: Location) -> tuple[Kind, Location] | None:
    """The kind of a stored file, and the file or folder that is kept or set aside as one with it."""
    return next(((kind, thing) for kind in ALL if (thing := kind.holding(store, file))), None)


def kind_of(file: Location) -> Kind | None:
    """What the path would be in a store, wherever that begins."""
    return next((kind for kind in ALL if re.search(f"/{kind.pattern}(/|$)", file.path)), None)


def store_of(thing: Location, *kinds: Kind) -> Store | None:
    """Returns the store in which this is a thing of one of these kinds, if any."""
    for kind in kinds:
        if found := re.fullmatch(f"(.*)/{kind.pattern}", thing.path, re.DOTALL):
            return Store(Location(thing.origin, found[1] or "/"))
    return None


def is_ours(kind: Kind, thing: Location) -> bool:
    """A user's folder may be named by 24 hex digits too, so one of these kinds must also look like ours."""
    if kind not in (*OUTPUTS, CHECKPOINTS, WEIGHTS, EXAMPLES):
        return True
    if not thing.may_be_folder():
        return False
    names = {each.name for each in thing.entries()}
    if kind == CHECKPOINTS:
        return names <= {"head", "model", "fine_tune", "evaluator", "tensorboard"}
    if kind == PREDICTIONS and all(name.endswith((".pack", ".catalogue")) for name in names):
        return True
    return SUMMARY in names or any(map(is_claim, names))


def is_store(store: Store) -> bool:
    """Folders called `datasets` and `checkpoints` are common, so those prove nothing."""
    signs = (data.LEDGERS, HISTORIES, data.HASHES, data.SCANS, data.DOWNLOADS)
    return any(kind.at(store).exists() for kind in signs)
