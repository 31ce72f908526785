"""Promote: judges the candidate, writes the verdict and the report, and makes a version if it passes."""

import logging
from contextlib import suppress
from dataclasses import replace

import pyarrow.compute as pc

from imagepipeline.artifacts import keyed
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import (
    LINKED_FROM_REPORT,
    REPORT,
    VERDICT,
    WAITING,
    VerdictSummary,
    metrics_of,
    verdict_folder,
)
from imagepipeline.artifacts.history import History, Verdict
from imagepipeline.artifacts.metrics import METRICS
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.artifacts.trainings import TrainingSummary
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate import changes
from imagepipeline.gate.identity import CandidateIdentity, recognise
from imagepipeline.gate.judgement import (
    Evidence,
    Judgement,
    judge_by_history,
    judge_by_scores,
    with_shortcuts,
)
from imagepipeline.gate.references import ensure_comparisons
from imagepipeline.gate.repairs import is_repair_of, recently_added
from imagepipeline.model.origins import has_plain_ancestor
from imagepipeline.packaging.versions import package
from imagepipeline.report.waiting import waiting_in
from imagepipeline.runtime.converting import ensure_converted
from imagepipeline.stages import evaluate
from imagepipeline.training.plan import training_keys
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import write_json, write_table
from imagepipeline_data.storage.outputs import Output

log = logging.getLogger(__name__)


def run(run: Run) -> StageResult:
    registry, work = Registry(run.store, run.job.name), Work()
    if (history := registry.history()).current:
        with suppress(Damaged):  # Its conversion may be lost, or an earlier release may have failed at it.
            ensure_converted(run, registry.version_in(history).classifier)
    while not (verdict := _verdict_on(run, history)):
        proposed, spent = _decide(run, registry, history)
        work += spent
        registry.append(proposed, after=history)
        history = registry.history()  # It tells whether that won or lost.
    report = run.pin((run.store / verdict.report).parent) / REPORT
    log.info("%s", verdict.reasons[0] if verdict.promoted else " ".join(verdict.reasons))
    if run.job.promote.mlflow:
        from imagepipeline.packaging.tracking import log_run

        log_run(run, verdict, run.job.promote.mlflow)
    summary = {
        "verdict": {
            "promoted": verdict.promoted,
            "outcome": verdict.outcome,
            "reasons": list(verdict.reasons),
        },
        "version": verdict.version,
        "held_back": sum(Dataset.open(run.output("preprocess")).summary.held_back.values()),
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
    evaluated, settings = _evaluation_by_this_release(run), run.job.promote
    classifier, evidence, work = Classifier.open(run.output("train")), _own_evidence(run), evaluated.work
    candidate = CandidateIdentity(
        run, classifier, evidence.metrics.decision(classifier.classes), training_keys(run)
    )
    basis = key_of(
        evaluated.output.name,
        keyed.listed(settings, keyed.PROMOTE),
        (*run.notes, *run.warnings),
    )
    judgement = judge_by_history(
        history, recognise(candidate, registry, history), run.as_of, evidence, settings
    )
    if judgement is None:
        comparisons, spent = ensure_comparisons(run, registry, history)
        evidence = _with_changes(replace(evidence, comparisons=comparisons), run, registry, history)
        judgement, work = judge_by_scores(history, evidence, settings), work + spent
    judgement = with_shortcuts(judgement, evidence.metrics)
    if judgement.version in history.promotions and history.promotions[judgement.version].basis == basis:
        report = history.promotions[judgement.version].report
    else:
        current = registry.version_in(history) if history.current else None
        report = run.store.relative(_write_report(run, basis, judgement, evidence, current) / REPORT)
    scores, with_current = evidence.metrics.test.headline, evidence.comparisons.get(history.current or 0)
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
        published=evidence.metrics.published,
        report=report,
        version=judgement.version,
        folder=run.store.relative(package(run)) if judgement.outcome == "promoted" else None,
        baselines=(judgement.baseline,) if judgement.baseline else (),
        override=judgement.override,
        renamed=with_current.renamed if with_current else {},
    )
    return verdict, work


def _evaluation_by_this_release(run: Run) -> StageResult:
    """Evaluates again if an earlier release did, whose scores may not be those of what ships."""
    recorded, evaluated = run.output("evaluate"), evaluate.run(run)
    if evaluated.output != recorded:
        run.record("evaluate", evaluated)
    return evaluated


def _own_evidence(run: Run) -> Evidence:
    dataset = Dataset.open(run.output("preprocess"))
    training = Output.open(run.output("train")).summary_as(TrainingSummary).training
    return Evidence(
        dataset.classes,
        metrics_of(run),
        (*run.warnings, *dataset.summary.notes),
        undid_fine_tuning=training is not None and training.undid_fine_tuning,
        held_back=dataset.summary.held_back,
        may_know_test_pictures=has_plain_ancestor(run.job.model.warm_start, run.store),
    )


def _with_changes(evidence: Evidence, run: Run, registry: Registry, history: History) -> Evidence:
    """Adds what has become of the current version's pictures."""
    if history.current is None or (with_current := evidence.comparisons[history.current]).damage:
        return evidence
    current, dataset = registry.version_in(history), Dataset.open(run.output("preprocess"))
    before, after = current.manifest(changes.COLUMNS), changes.with_old_identities(dataset, current)
    is_kept = pc.is_in(before["sha1"], dataset.manifest(["sha1"])["sha1"])
    taken_out = before["sha1"].filter(pc.invert(is_kept)).combine_chunks()
    recent = recently_added(registry, history) if len(taken_out) else taken_out
    found = changes.changes_between(before, after, with_current.renamed, labelling_of(run.job.task), recent)
    comparable = (number for number, each in evidence.comparisons.items() if not each.damage)
    versions = (registry.version_in(history, number) for number in comparable)
    taken_out = taken_out.filter(pc.is_in(taken_out, recent))
    return replace(
        evidence,
        changes=found,
        repaired=[each.number for each in versions if is_repair_of(each, run.job, found, taken_out)],
        waived_by=changes.version_that_used_the_waiver(run.job.promote, registry, history),
    )


def _write_report(
    run: Run, basis: str, judgement: Judgement, evidence: Evidence, current: Version | None
) -> Location:
    verdict = {
        "promoted": judgement.outcome == "promoted",
        "reasons": judgement.reasons,
        **vars(judgement),
        "checks": [
            {"result": each.result, "reason": each.reason, "advice": each.advice} for each in judgement.checks
        ],
        "comparisons": [
            {"version": number, **each.as_json()} for number, each in evidence.comparisons.items()
        ],
        "changes": [each.as_json() for each in evidence.changes],
    }

    def write(draft: Location) -> VerdictSummary:
        from imagepipeline.report.pages import render

        write_json(draft / VERDICT, verdict)
        (draft / REPORT).write_bytes(render(run, judgement, evidence, current).encode())
        evaluation = Output.open(run.output("evaluate"))
        for name in filter(evaluation.has, (METRICS, *LINKED_FROM_REPORT)):
            evaluation.copy_to(name, draft / name)
        write_table(draft / WAITING, waiting_in(run, evaluation))
        return VerdictSummary(run=run.store.relative(run.folder))

    return run.store.build(verdict_folder(run, basis, verdict), write).folder
