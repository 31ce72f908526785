"""What it costs to score with a model, measured where the job's launcher would score with it."""

import itertools
import time
from collections.abc import Sequence

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.runs import Run
from imagepipeline.launch import LaunchSpec, Topology, launch
from imagepipeline.runtime import features
from imagepipeline.runtime.converting import ensure_converted
from imagepipeline.runtime.hardware import Hardware, devices_for
from imagepipeline.runtime.runners import ClassifierRunner, ModelRunner
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.keys import key_of
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage.outputs import Output

_PICTURES = 64
_BURSTS, _BURST_SECONDS = 3, 0.7
_LOADING_SECONDS = 2


def seconds_needed(models: int) -> float:
    """Roughly how long it takes to time this many models."""
    return _LOADING_SECONDS + models * (_LOADING_SECONDS + _BURSTS * _BURST_SECONDS)


def scoring_seconds(runs: Sequence[Run]) -> list[float]:
    """Returns each trained run's seconds for 1,000 decoded pictures, in one process of the first's launcher.

    Only the backbone is timed, and heads on one frozen backbone share a figure, so that noise does not rank
    them. No figure is kept for another time, since it depends on the machine and its load.
    """
    store, classifiers = runs[0].store, [Classifier.open(run.output("train")) for run in runs]
    networks = [each.backbone_key or each.identity for each in classifiers]
    timed = {network: at for at, network in enumerate(networks)}
    for at in timed.values():
        ensure_converted(runs[at], classifiers[at])
    paths = {network: store.relative(runs[at].folder) for network, at in timed.items()}
    output = runs[0].pin(layout.RANKINGS.at(store, key_of(paths)))
    launch(
        LaunchSpec("score", f"{__name__}:measure", runs[0], output, paths, roles=("chief",), own_process=True)
    )
    seconds = Output.open(output).summary["seconds"]
    return [seconds[network] for network in networks]


def measure(task: LaunchSpec, topology: Topology) -> None:
    store = task.run.store
    runs = {network: Run.open((store / path).uri) for network, path in task.arguments.items()}
    classifiers = {network: Classifier.open(run.output("train")) for network, run in runs.items()}
    is_converted = all(map(find_converted, classifiers.values()))
    hardware = Hardware.of(task.run.job, devices_for(task.run.job, topology, is_converted=is_converted))
    seconds = {}
    for network, classifier in classifiers.items():
        sample = Dataset.open(runs[network].output("preprocess")).split("train", ["sha1"])["sha1"][:_PICTURES]
        cache = picture_cache(store, classifier.recipe)
        jpegs = list(cache.read(features.rows_as_stored(cache, sample)))
        model = ClassifierRunner(classifier, find_converted(classifier), hardware).backbone
        # The quickest burst is the one least upset by warming up, and by other programs.
        seconds[network] = float(f"{1000 * min(_seconds_each(model, jpegs) for _ in range(_BURSTS)):.3g}")
    store.build(task.output, lambda _: {"seconds": seconds})


def _seconds_each(model: ModelRunner, jpegs: list[bytes]) -> float:
    start = time.perf_counter()
    more = itertools.takewhile(lambda _: time.perf_counter() - start < _BURST_SECONDS, itertools.cycle(jpegs))
    count = sum(1 for _ in model(features.decoded(itertools.chain(jpegs[:1], more), model.decoders)))
    return (time.perf_counter() - start) / count
