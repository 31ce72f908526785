"""The pictures that are considered for picking. Only these are ever held with fingerprints or features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.picking.choice import most_doubtful_first
from imagepipeline.runtime.decoding import ensure_decoded
from imagepipeline.runtime.features import named, pass_pictures
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.predictions import ensure_predicted, read_predictions
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline.tasks import task_of
from imagepipeline.tasks.predictions import read_ranked
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.errors import UserError
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.relatives.links import components
from imagepipeline_data.splits.duplicates import near_any, near_pairs
from imagepipeline_data.splits.fingerprints import Fingerprints

_SUGGESTED = pa.schema([("suggested", pa.string()), ("score", pa.float64()), ("doubt", pa.float64())])


def by_doubt(run: Run, classifier: Classifier, pool: pa.Table) -> tuple[pa.Table, Work]:
    """Returns the readable pictures with `suggested`, its `score` and `doubt`, the most doubtful first."""
    work, batches = ensure_predicted(run, "score", [(classifier, pool)]), []
    is_scored = []
    for batch in read_predictions(run.store, classifier, pool["sha1"]):
        is_scored.append(batch["scores"].is_valid())
        if len(scored := batch.filter(is_scored[-1])):
            ranked, scores, _ = read_ranked(scored)
            if not scores.any(axis=1).all():
                raise UserError("The model gives NaN, so its training diverged. Lower train.learning_rate.")
            suggestions = task_of(classifier.task).out_of_fold.suggest(classifier.classes, ranked, scores)
            batches.append(pa.record_batch(list(suggestions), _SUGGESTED))
    pool, suggested = (
        pool.filter(pa.chunked_array(is_scored, pa.bool_())),
        pa.Table.from_batches(batches, _SUGGESTED),
    )
    for name in _SUGGESTED.names:
        pool = pool.append_column(name, suggested[name])
    return pool.take(most_doubtful_first(pool["doubt"].to_numpy())), work


def first_distinct(run: Run, ranked: pa.Table, known: pa.Table, count: int) -> tuple[pa.Table, Work]:
    """Returns the first `count` pictures that copy neither a known nor an earlier one, with `fingerprint`."""
    cache, known_fingerprints = (
        picture_cache(run.store, run.job.image),
        Fingerprints.of(known["fingerprint"].drop_null()),
    )
    looked_at, work = count + count // 4, Work()
    while True:
        some = ranked.slice(0, looked_at)
        work += Work(decoded=ensure_decoded(run, records_with(run, some["sha1"]), run.job.image))
        some = some.append_column("fingerprint", cache.find(some["sha1"], ["fingerprint"])["fingerprint"])
        if len(some := some.filter(pc.field("fingerprint").is_valid())):
            fingerprints = Fingerprints.of(some["fingerprint"])
            firsts = components(len(some), near_pairs(fingerprints))
            is_known = np.isin(firsts, firsts[near_any(fingerprints, known_fingerprints)])
            some = some.filter((firsts == np.arange(len(some))) & ~is_known)
        if len(some) >= count or looked_at >= len(ranked):
            return some.slice(0, count), work
        looked_at *= 4


def features_of(run: Run, classifier: Classifier, sha1s: Sha1s) -> tuple[np.ndarray, Work]:
    """Returns a row for each picture. A backbone that was trained has no cache, and embeds them here."""
    if classifier.backbone_key:
        cache = feature_cache(run.store, classifier.backbone_key)
        run.pin(cache.folder)
        if not (rows := cache.find(sha1s))["sha1"].null_count:
            return np.stack([np.frombuffer(value, np.float32) for value in cache.read(rows)]), Work()
    hardware = Hardware(threads=run.job.train.threads.intra_op)
    backbone = ClassifierRunner(classifier, find_converted(classifier), hardware).backbone
    embedded = dict(named(*pass_pictures(run.store, backbone, classifier.recipe, sha1s)))
    return np.stack([embedded[sha1].ravel() for sha1 in sha1s.to_pylist()]), Work(embedded=len(sha1s))


def records_with(run: Run, sha1s: Sha1s) -> pa.Table:
    """Returns the run's first usable record for each of these pictures."""
    records = run.pictures()
    records = records.filter(pc.and_(pc.is_in(records["sha1"], sha1s), records["error"].is_null()))
    return records.take(np.sort(pc.index_in(sha1s, records["sha1"]).to_numpy()))  # Tables read forwards.
