"""`pick --classes`: a text-image backbone ranks the pool by the classes' names, in place of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import ARCHITECTURE, HEAD_WEIGHTS, Classifier, encode_head
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.artifacts.reviews import NamedStart, Review
from imagepipeline.artifacts.runs import Run, Work
from imagepipeline.artifacts.trainings import TrainingSummary
from imagepipeline.model.backbones import TEXT_BACKBONE, has_text_half
from imagepipeline.model.head import LinearHead
from imagepipeline.model.resolve import resolve_model
from imagepipeline.model.texts import TextVectors, text_vectors
from imagepipeline.picking import shortlist
from imagepipeline.picking.choice import Matches, likely_examples, varied_examples
from imagepipeline.picking.target import TargetModel
from imagepipeline.runtime.predictions import ensure_predicted
from imagepipeline.spec import Job
from imagepipeline.spec.layers import merged
from imagepipeline.spec.model import ModelSettings
from imagepipeline.stages.export import export_network
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.outputs import Output

_OF_THE_MODEL = {"task", "image", "model"}
"""What a model without a job file takes from its pool's job, besides the descriptions."""
_AT_ONCE = 4096


def named_target(
    store: Store, name: str, classes: Sequence[str], pool: Job, arguments: Sequence[str]
) -> tuple[TargetModel, NamedStart | None]:
    """Lays the pool's job over what is known of the model. One with a source needs no start."""
    review = Review(store, name).refresh()
    earlier = review.start.settings if review.start else {"model": {"backbone": TEXT_BACKBONE}}
    given = pool.model_dump(mode="json", include=_OF_THE_MODEL, exclude_unset=True)
    if given.get("model", {}).keys() & {"backbone", "json", "factory"}:  # Earlier weights would not fit it.
        earlier = earlier | {"model": {}}
    settings = merged(earlier, given)
    labels = (labelling_of(each.task).choices(each.label) for each in review.decisions.values() if each.label)
    every = tuple(dict.fromkeys([*classes, *(name for each in labels for name in each.present)]))
    start = NamedStart(classes=every, settings=settings, pool=tuple(arguments))

    target = TargetModel.without_a_model(store, name, started := start.job(name))
    pool.check_descriptions({*every, *target.trained_classes})
    descriptions = target.job.descriptions | started.descriptions | pool.descriptions
    ranker = started if target.job.source.reviewed or "model" in pool.model_fields_set else target.job
    job = target.job.model_copy(
        update={"descriptions": descriptions, "model": ranker.model, "image": ranker.image}
    )
    settings["descriptions"] = {name: descriptions[name] for name in every if name in descriptions}
    start = start.model_copy(update={"settings": settings})
    return replace(target, job=job), start if job.source.reviewed else None


def with_text_backbone(pool: Job, job: Job, store: Store) -> Job:
    """Gives the pool the job's own backbone if that knows texts, so that training finds its features."""
    if has_text_half(job.model):
        model = job.model.model_copy(update={"precision": "float32", "warm_start": None, "dropout": None})
        image = job.image
    else:
        model = ModelSettings.model_validate({"backbone": TEXT_BACKBONE})
        image = Recipe.model_validate(job.image.model_dump(exclude={"size"}, exclude_unset=True))
    return resolve_model(pool.model_copy(update={"model": model, "image": image}), store)


def by_names(
    run: Run, job: Job, classes: Sequence[str], pool: pa.Table, known: pa.Table, count: int
) -> tuple[pa.Table, list[str], Work]:
    """Returns likely and varied pictures, with `suggested` and `score`, and the names that match none."""
    texts = text_vectors(run.store, run.job.model, captions := job.captions(classes))
    classifier = _zero_shot_classifier(run, classes, captions, texts)
    work = ensure_predicted(run, "score", [(classifier, pool)], with_features=True)
    cache = feature_cache(run.store, classifier.features_key)
    rows = cache.find(pool["sha1"])
    pool, rows = (each.filter(rows["sha1"].is_valid()) for each in (pool, rows))
    matches = Matches.of(map(texts.logits, _blocks(cache.read(rows))))
    unmatched = [name for index, name in enumerate(classes) if index not in matches.classes]

    likely = likely_examples(matches, count)
    ranked = pool.take(likely).append_column("row", pa.array(likely))
    ranked, decoding = shortlist.first_distinct(run, ranked, known, len(ranked))
    if not len(ranked):
        return ranked, unmatched, work + decoding
    features, _ = shortlist.features_of(run, classifier, ranked["sha1"])
    chosen = ranked.take(varied_examples(features, matches.classes[ranked["row"]], count))
    chosen = chosen.append_column("suggested", pa.array(classes).take(matches.classes[chosen["row"]]))
    return chosen.append_column("score", pa.array(matches.scores[chosen["row"]])), unmatched, work + decoding


def _blocks(values: Iterator[bytes]) -> Iterator[np.ndarray]:
    for some in chunked(values, _AT_ONCE):
        yield np.frombuffer(b"".join(some), np.float32).reshape(len(some), -1)


def _zero_shot_classifier(
    run: Run, classes: Sequence[str], captions: Sequence[str], texts: TextVectors
) -> Classifier:
    """Stores the names as a head, so that the pool is embedded as any is: once, and on any launcher."""
    export = export_network(run, run.job.image, classes).output
    key = key_of("zero-shot", export.name, classes, captions)

    def write(folder: Location) -> TrainingSummary:
        head = LinearHead.of([texts.scale * texts.vectors.T, np.zeros(len(classes))])
        Output.open(export).copy_to(ARCHITECTURE, folder / ARCHITECTURE)
        (folder / HEAD_WEIGHTS).write_bytes(encode_head(head))
        backbone_key = export_summary(export).backbone_key
        Classifier(
            folder, key, tuple(classes), run.job.image, 1.0, backbone_key, has_linear_head=True
        ).describe()
        return TrainingSummary(embedded=0)

    return Classifier.open(run.store.build(run.pin(layout.TRAININGS.at(run.store, key)), write).folder)
