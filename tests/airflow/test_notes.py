"""The text of a run's note. The suites on real Airflows show it on the run's page."""

from markdown_it import MarkdownIt

from imagepipeline_airflow import outcomes
from imagepipeline_airflow.notes import with_outcome

SCORES = {"name": "pets", "version": 2, "scored": 1200, "rejected": 3, "out": "/data/scores.csv"}


def test_a_users_text_stays_text_on_one_line():
    hostile = "![a](b) <img src=x> **c** &amp; \\\n# d ``e"
    note = with_outcome(None, outcomes.of_mistake(f"{hostile} Run `imagepipeline gc`."))
    html = MarkdownIt().render(note)
    assert "\n" not in note
    assert "![a](b) &lt;img src=x&gt; **c** &amp;amp; \\ # d ``e Run <code>imagepipeline gc</code>." in html


def test_an_outcome_replaces_the_one_before_and_keeps_what_people_wrote():
    theirs = "- **Mine.** For the demo.\n\nAsk Ada."
    first = with_outcome(theirs, outcomes.of_mistake("A typo."))
    second = with_outcome(first, outcomes.of_scores(SCORES))
    assert "typo" not in second
    assert second.startswith("- **Scored.** Version 2 of pets scored 1,200 pictures and rejected 3.")
    assert second.endswith(f"\n\n{theirs}")


def test_a_note_fits_its_column_at_the_cost_of_our_text_alone():
    long = outcomes.of_mistake("a_b " * 500)
    for theirs in ("", "x" * 900, "x" * 1000):
        note = with_outcome(theirs, long)
        assert len(note) <= 1000
        assert note.endswith(theirs)
        assert ("…" in note) == (len(theirs) < 1000)


def test_a_fault_is_told_without_its_traceback():
    message = 'worker:0 failed:\nTraceback (most recent call last):\n  File "a.py"\n    b()\nKeyError: 1'
    assert outcomes.of_fault("train", message).text == "worker:0 failed: KeyError: 1"


def test_a_version_that_knows_no_novelty_says_nothing_of_drift():
    assert "unfamiliar" not in outcomes.of_scores(SCORES | {"novel": None, "drift": None}).text
