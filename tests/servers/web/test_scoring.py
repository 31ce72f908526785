"""A long list of URLs is downloaded and scored a stretch at a time."""

import pytest

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.sources.web import urls as downloads
from tests.support.partitions import Scoring
from tests.support.sites import files_with, picture_at, signed
from tests.support.wiki_proxy import reply


@pytest.fixture(scope="module")
def scoring(tmp_path_factory):
    return Scoring.trained_in(tmp_path_factory.mktemp("scoring"))


def source_of(file, **more):
    return {"manifest": str(file), "web": {"hosts": "127.0.0.1", "limits": {"patience_seconds": 0.1}}, **more}


def test_it_gives_the_rows_of_the_whole_list_and_holds_only_a_stretch(
    scoring, site, manifest, tmp_path, monkeypatch
):
    held, real = [], downloads._Downloads.complete

    def complete(self):
        real(self)
        held.append(max(map(len, (self._full, self._copies._places, self._copies._answers.latest))))

    monkeypatch.setattr(downloads._Downloads, "complete", complete)
    site.faults["/red/3"] = reply(404)
    site.faults["/any/picture"] = lambda asked: asked.send(
        200, picture_at(f"/{asked.path.split('=')[1]}/900")
    )
    urls, alike = site.urls(40), f"{site.origin}/any/picture?token="
    (tmp_path / "out.txt").write_text(urls[5])
    file = manifest([f"{alike}red", *signed(urls, "hunter"), f"{alike}blue"])
    source = source_of(file, exclude=str(tmp_path / "out.txt"))

    result, rows = scoring(source)
    assert result["partitions"]["total"] > 4 and result["work"]["downloaded"] == 80
    assert [row["label"] for row in rows] == ["red"] * 4 + [None] + ["red"] * 35 + ["blue"] * 41
    assert len(held) == 3 and max(held) == 32
    assert not [path for path in site.asked if path.startswith("/red/5?")]
    assert files_with("hunter", scoring.store.root.path) == []

    again, same = scoring(source)
    assert again["partitions"]["reused"] == result["partitions"]["total"] and not any(again["work"].values())
    assert rows == same == scoring.whole(source)[1]


def test_hosts_that_are_down_count_against_the_whole_list(scoring, site, new_site, manifest):
    (down := new_site()).faults["*"] = reply(503)
    result, _ = scoring(source_of(manifest([*down.urls(4), *site.urls(40)])))
    assert (result["scored"], result["rejected"]) == (80, 8)
    with pytest.raises(RetriableError, match="such hosts have"):
        scoring(source_of(manifest([*down.urls(4), *site.urls(16), *down.urls(4, ["green"])])))
    with pytest.raises(RetriableError, match=r"such hosts have 100\.0%"):
        scoring(source_of(manifest(down.urls(20)), percent=10))
