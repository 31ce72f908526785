"""A source on Commons is described, downloaded and scored a stretch at a time."""

import pytest

from imagepipeline_data.sources.commons import wiki as questions
from tests.support.partitions import Scoring, write_table
from tests.support.wiki import pictures


@pytest.fixture(scope="module")
def scoring(tmp_path_factory):
    return Scoring.trained_in(tmp_path_factory.mktemp("scoring"))


def test_it_gives_the_rows_of_the_whole_listing(scoring, wiki, proxy, tmp_path, monkeypatch):
    wiki.add_pictures("To score", pictures("red", range(700, 740), "Unseen"))
    classes = {
        "many": ["To score", "Reds"],
        "capped": {"categories": "Blues", "cap": 5},
        "overlapping": {"categories": "Purples", "files": ["No such file.jpg", "Call.wav"]},
        "rest": {"random": 2},
    }
    first = min(pictures("red", [700], "Unseen"))
    (tmp_path / "out.txt").write_text(first.replace(" ", "_"))
    source = {"commons": proxy.settings(classes=classes), "exclude": str(tmp_path / "out.txt")}
    held, real = [], questions.Wiki.files
    monkeypatch.setattr(
        questions.Wiki, "files", lambda wiki, ids: held.append(wiki._known) or real(wiki, ids)
    )

    result, rows = scoring(source)
    assert (
        result["partitions"]["total"] > 4
        and max(len(known.files) for known in held if known is not held[0]) == 32
    )
    assert (result["scored"], result["rejected"], result["work"]["downloaded"]) == (62, 2, 62)
    assert {row["label"] for row in rows if "Unseen" in row["key"]} == {"red"}
    assert f"File:{first}" not in {row["key"] for row in rows}

    again, same = scoring(source)
    assert again["partitions"]["reused"] == result["partitions"]["total"] and not any(again["work"].values())
    assert rows == same == scoring.whole(source)[1]


def test_only_a_percentage_that_no_table_has_is_downloaded(scoring, wiki, proxy, tmp_path):
    wiki.add_pictures("To sample", names := pictures("red", range(740, 760), "Sampled"))
    keys = [name.replace(" ", "_") for name in sorted(names)[:10]]
    table = write_table(tmp_path / "pixels.parquet", range(1, 21, 2), keys=keys)  # These are blue.
    source = {"commons": proxy.settings(classes=["To sample"]), "percent": 50, "pixels": str(table)}
    result, rows = scoring(source)
    labels = [row["label"] for row in rows]
    assert len(rows) == 10 and 0 < result["work"]["downloaded"] == labels.count("red") < 10
    assert result["partitions"] and rows == scoring.whole(source)[1]


def test_a_small_source_is_listed_once_and_still_shared_out(scoring, proxy):
    result, rows = scoring({"commons": proxy.settings(classes=["Gulls"])})
    assert (len(rows), result["partitions"]["total"]) == (3, 2)
    assert len(proxy.requests("api", "categorymembers")) == 1
