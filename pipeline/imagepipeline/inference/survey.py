"""What a scored batch looks like beside the model's validation pictures: a summary, and a page."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.jobs import key_in, secret_keys
from imagepipeline.artifacts.novelty import NOVEL, QUANTILES
from imagepipeline.artifacts.runs import Run
from imagepipeline.inference.drift import Tally
from imagepipeline.inference.model import words_in
from imagepipeline.inference.output import schema_for
from imagepipeline.inference.releases import Release
from imagepipeline.report.charts import UNIT, Axis, Chart
from imagepipeline.report.findings import THUMBNAIL, add_thumbnails, by_reason
from imagepipeline.report.pages import link_to
from imagepipeline.report.rendering import templates
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.rejects import Rejects
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json

_SHOWN_PICTURES = 48
_CLASSES_IN_A_SUMMARY = 20
"""It travels in XCom. The page has them all."""
_BARS = 20


class Pool(NamedTuple):
    """What was scored, as a command line names it."""

    reference: str
    overrides: Sequence[str] = ()


class Survey:
    def __init__(self, release: Release) -> None:
        self._release, self._labels = release, Counter[str]()
        novelty, classes = release.classifier.novelty(), release.classifier.classes
        self._validated = dict(zip(classes, novelty.counts.tolist(), strict=True)) if novelty else {}
        self.scored, self._validation = 0, novelty.pictures if novelty else 0
        self._tally = Tally(self._validation) if novelty else None
        self._strangest: list[Json] = []

    def add(self, rows: pa.RecordBatch, answers: pa.RecordBatch) -> None:
        """Takes rows of the output, and the answers that they were made of."""
        rows = rows.select(schema_for(self._release.decision).names)
        for name in ("sha1", "page", "reader", "uri"):
            rows = rows.append_column(name, answers[name])
        scored = rows.filter(rows["error"].is_null())
        told = scored.select(["label", *self._release.decision.lists]).to_pylist()
        self._labels.update(word for answer in told for word in words_in(answer))
        self.scored += len(scored)
        if self._tally and len(scored):
            self._tally.add(scored["novelty"].to_numpy())
            order = [("novelty", "descending"), ("score", "descending")]
            top = scored.take(pc.select_k_unstable(scored, _SHOWN_PICTURES, order)).to_pylist()
            most = self._strangest + [row for row in top if round(row["novelty"], 3) > NOVEL]
            self._strangest = sorted(most, key=lambda row: (-row["novelty"], -row["score"]))[:_SHOWN_PICTURES]

    def summary(self) -> Json:
        tally = self._tally if self.scored else None
        return {
            "classes": self._classes()[:_CLASSES_IN_A_SUMMARY],
            "novel": tally.novel if tally else None,
            "drift": tally.has_drifted if tally else None,
            "conclusive": tally.is_conclusive if tally else None,
        }

    def write_page(self, run: Run, pool: Pool | None, out: Location, rejects: Rejects) -> Location:
        chart = None
        if (tally := self._tally) and tally.pictures:
            counts = tally.counts[1:].reshape(_BARS, QUANTILES // _BARS).sum(axis=1)
            counts[0] += tally.counts[0]
            bars = [(at / _BARS, count / tally.pictures) for at, count in enumerate(counts.tolist())]
            chart = Chart(UNIT, Axis.around([0, 2 / _BARS, *(share for _, share in bars)]), {"bars": bars})
        page = templates().get_template("survey.html")
        text = page.render(
            version=self._release,
            run=run,
            source=run.job.source.first_path or (pool.reference if pool else run.job.source.kind),
            out=out.uri,
            rejected=by_reason(rejects),
            pick=self._pick_command(run, pool) if pool else None,
            scored=self.scored,
            validated=self._validation,
            chart=chart,
            width=1 / _BARS,
            pictures=self._pictures(run),
            **self.summary() | {"classes": self._classes()},
        )
        run.store.replace(run.scoring_page, text.encode())
        return run.scoring_page

    def _pick_command(self, run: Run, pool: Pool) -> str:
        secret = secret_keys(run.job, pool.overrides)
        words = [
            "imagepipeline",
            "pick",
            self._release.name,
            pool.reference,
            "--count=50",
            "--out=to_label.csv",
        ]
        words += [f"--set={each}" for each in pool.overrides if key_in(each) not in secret]
        if store := self._release.classifier.store:
            words.append(f"--store={store.root.uri}")
        return shlex.join(words) + (f"  # Also set {', '.join(secret)} as before." if secret else "")

    def _answers(self, row: Json) -> list[tuple[str, float | None]]:
        """Pairs each of a picture's labels with its score. A word such as `unknown` has none."""
        if row.get("labels"):
            return list(zip(row["labels"], row["scores"], strict=True))
        return [(row["label"], row["score"] if row["label"] in self._release.decision.classes else None)]

    def _classes(self) -> list[Json]:
        """The commonest answers first. `validation` is the share of validation that had the label."""
        total, validated = max(self.scored, 1), self._validation
        labels = sorted({*self._labels, *self._validated}, key=lambda label: (-self._labels[label], label))
        return [
            {
                "label": label,
                "share": self._labels[label] / total,
                "validation": self._validated[label] / validated if label in self._validated else None,
            }
            for label in labels
        ]

    def _pictures(self, run: Run) -> list[Json]:
        """A prediction can outlive its decoded picture in the store, and then has no thumbnail."""
        cache = picture_cache(run.store, self._release.classifier.recipe)
        run.pin(cache.folder)
        rows = self._strangest
        sha1s = pa.array([row["sha1"] for row in rows], pa.string())
        stored = cache.find(sha1s)["sha1"].is_valid().to_pylist()
        rows = [
            row | {"link": link_to(row), "answers": self._answers(row)}
            for row, has in zip(rows, stored, strict=True)
            if has
        ]
        add_thumbnails(cache, rows, THUMBNAIL)
        return rows
