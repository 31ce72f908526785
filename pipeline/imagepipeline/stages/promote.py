"""Promote: judges the candidate, writes the verdict and the report, and makes a version if it passes."""

import logging
from dataclasses import asdict

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import (
    METRICS,
    PREDICTIONS,
    REPORT,
    SUSPECTS,
    VERDICT,
    VerdictSummary,
    metrics_of,
    verdict_folder,
)
from imagepipeline.artifacts.history import History, Verdict
from imagepipeline.artifacts.metrics import Comparison
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.evaluation.identity import Candidate, recognise
from imagepipeline.evaluation.judgement import Judgement, judge_by_history, judge_by_scores
from imagepipeline.evaluation.rivals import compare
from imagepipeline.registry.packaging import package
from imagepipeline.training.plan import training_keys
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import write_json
from imagepipeline_data.storage.outputs import Output

log = logging.getLogger(__name__)


def run(run: Run) -> StageResult:
    registry, work = Registry(run.store, run.job.name), Work()
    while True:
        history = registry.history()
        if verdict := _verdict_on(run, history):
            break
        proposed, spent = _decide(run, registry, history)
        work += spent
        # Whether this wins or loses, the next turn finds out from the history.
        registry.append(proposed, after=history)
    log.info("Verdict: %s. %s", verdict.outcome, " ".join(verdict.reasons))
    if run.job.promote.mlflow:
        from imagepipeline.registry.tracking import log_run

        log_run(run, verdict, run.job.promote.mlflow)
    report = run.pin((run.store / verdict.report).parent) / REPORT
    summary = {
        "verdict": {
            "promoted": verdict.promoted,
            "outcome": verdict.outcome,
            "reasons": list(verdict.reasons),
        },
        "version": verdict.version,
        "current_version": history.current,
        "report": report.uri,
        "rejections_in_a_row": history.rejections_in_a_row,
    }
    return StageResult(report.parent, summary, work)


def _verdict_on(run: Run, history: History) -> Verdict | None:
    path = run.store.relative(run.folder)
    return next((verdict for verdict in history.verdicts if verdict.run == path), None)


def _decide(run: Run, registry: Registry, history: History) -> tuple[Verdict, Work]:
    """Publishes everything that the verdict refers to, and returns it for appending."""
    evaluation, settings = run.output("evaluate"), run.job.promote
    metrics = metrics_of(run)
    candidate = Candidate(run, Classifier.open(run.output("train")), metrics.threshold, training_keys(run))
    basis = key_of(
        evaluation.name, settings.model_dump(exclude={"override", "alert_after", "mlflow"}), run.notes
    )
    comparisons: dict[int, Comparison] = {}
    work = Work()
    judgement = judge_by_history(
        history, recognise(candidate, registry, history), run.as_of, metrics, settings
    )
    if judgement is None:
        comparisons, work = compare(run, registry, history)
        judgement = judge_by_scores(history, comparisons, metrics, settings)

    if judgement.version in history.promotions and history.promotions[judgement.version].basis == basis:
        report = history.promotions[judgement.version].report
    else:
        report = run.store.relative(_write_report(run, basis, judgement, comparisons) / REPORT)
    scores = metrics.test.headline
    verdict = Verdict(
        outcome=judgement.outcome,
        reasons=judgement.reasons,
        run=run.store.relative(run.folder),
        as_of=run.as_of,
        model_key=candidate.model_key,
        weights=candidate.weights,
        inputs=candidate.keys.inputs,
        basis=basis,
        accuracy=scores.accuracy,
        balanced_accuracy=scores.balanced_accuracy,
        report=report,
        version=judgement.version,
        folder=run.store.relative(package(run)) if judgement.outcome == "promoted" else None,
        baselines=judgement.baselines,
        override=judgement.override,
    )
    return verdict, work


def _write_report(run: Run, basis: str, judgement: Judgement, comparisons: dict[int, Comparison]) -> Location:
    verdict = {
        "promoted": judgement.outcome == "promoted",
        "reasons": judgement.reasons,
        **asdict(judgement),
        "comparisons": [{"version": number, **each.as_json()} for number, each in comparisons.items()],
    }

    def write(draft: Location) -> VerdictSummary:
        from imagepipeline.evaluation.report import render

        write_json(draft / VERDICT, verdict)
        (draft / REPORT).write_bytes(render(run, judgement, comparisons).encode())
        for name in (METRICS, PREDICTIONS, SUSPECTS):
            Output.open(run.output("evaluate")).copy_to(name, draft / name)
        return VerdictSummary(run=run.store.relative(run.folder))

    return run.store.build(verdict_folder(run, basis, verdict), write).folder
