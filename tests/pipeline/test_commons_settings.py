"""The parts of the Commons source that need no wiki. The rest is in tests/servers/commons."""

import pytest

from imagepipeline.added_classes import with_added_classes
from imagepipeline.spec.load import parse_job
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.contact import introduced
from imagepipeline_data.sources.commons.settings import classes_from_text
from imagepipeline_data.sources.commons.titles import category_name, file_reference
from imagepipeline_data.sources.commons.wiki import redirect_target


def job(**commons):
    return parse_job({"name": "birds", "source": {"commons": {"contact": "me@example.org", **commons}}})


@pytest.mark.parametrize(
    "pasted",
    [
        " Héron  cendré ",
        "He\u0301ron_cendre\u0301\u200e",
        "category: Héron cendré",
        "[[:Category:Héron cendré|the heron]]",
        "https://commons.m.wikimedia.org/wiki/Category:H%C3%A9ron_cendr%C3%A9?uselang=fr#mw-subcategories",
        "https://commons.wikimedia.org/w/index.php?title=Category:H%C3%A9ron+cendr%C3%A9&filefrom=B",
    ],
)
def test_a_category_may_be_written_in_any_usual_way(pasted):
    assert category_name(pasted) == "Héron cendré"


def test_a_file_is_a_page_id_or_a_title():
    written = [12, "12", "M12", "12.jpg", "Image:C++_50%.png"]
    assert list(map(file_reference, written)) == [12, 12, 12, "File:12.jpg", "File:C++ 50%.png"]


@pytest.mark.parametrize(
    ("wikitext", "target"),
    [
        ("{{category redirect | Category:Ardea cinerea }}", "Ardea cinerea"),
        ("{{en|Heron}}\n{{Seecat|reason=Latin|1=Ardea_cinerea}}", "Ardea cinerea"),
        ("{{Synonym taxon category redirect|Ardea cinerea|{{en|Older name}}}}", "Ardea cinerea"),
        ("#redirect[[:Category:Ardea cinerea]]", "Ardea cinerea"),
        ("{{Category redirect}}", None),
        ("{{Category redirect|}}", None),
    ],
)
def test_a_redirects_target_is_read_from_its_page(wikitext, target):
    assert redirect_target(wikitext) == target


def test_shorthands_expand_and_survive_a_round_trip():
    classes = {
        "heron": "Ardea_cinerea",
        1990: [1990],
        "logo": {"files": ["a.png", 7]},
        "other": {"random": 9},
    }
    parsed = job(classes=classes, parent="Category:Birds", exclude="* in art")

    assert parsed.source.commons.classes["1990"].categories == ("1990",)
    assert list(job(classes=["Category:Ardea_cinerea"]).source.commons.classes) == ["Ardea cinerea"]
    assert parse_job(parsed.model_dump(mode="json")) == parsed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contact": None}, "`contact` is missing"),
        ({"contact": "me"}, "is not a way to contact you"),
        ({"classes": {}}, "name some categories"),
        ({"classes": {"a": {"random": 5}}}, "name some categories"),
        ({"classes": {"a": {"categories": "A", "random": 5}}}, "or else `random` alone"),
        ({"classes": {"a": {"category": "A"}}}, 'Did you mean "categories"'),
        ({"classes": [{"a": "A"}]}, "without dashes"),
        ({"classes": {"a": "A|B"}}, "cannot be a category"),
        ({"classes": ["https://commons.wikimedia.org/wiki/Ardea_cinerea"]}, "not the URL of a category"),
        ({"api": "commons.wikimedia.org"}, "is not a URL"),
        ({"headers": {"X-Team": "a\r\nHost: b"}}, "headers.X-Team"),
    ],
)
def test_a_mistake_names_its_fix(settings, message):
    with pytest.raises(UserError, match=message):
        job(**{"classes": ["A"]} | settings)


@pytest.mark.parametrize(
    ("contact", "sent"),
    [
        ("User:Ann", "[[User:Ann]]"),
        ("[[User:Ann|me]]", "[[User:Ann]]"),
        ("User:Ann B. (WMF), ann@163.com", "[[User:Ann B. (WMF)]], ann@163.com"),
        ("(commons:commons; User:Ann)", "(commons:commons; [[User:Ann]])"),
        ("https://commons.wikimedia.org/wiki/User:Ann_B", "[[User:Ann B]]"),
        ("https://en.m.wikipedia.org/w/index.php?title=User%3AAnn", "[[User:Ann]]"),
        ("User:Zoë", "https://commons.wikimedia.org/wiki/User%3AZo%C3%AB"),
        ("https://de.wikipedia.org/wiki/Benutzer:Ann", "https://de.wikipedia.org/wiki/Benutzer%3AAnn"),
        ("https://lab.test/~ann/User:Ann", "https://lab.test/%7Eann/User%3AAnn"),
        ("ann+birds@lab.test", "ann+birds@lab.test"),
    ],
)
def test_a_contact_is_sent_in_a_form_that_wikimedia_reads_whole(contact, sent):
    assert introduced(job(classes=["A"], contact=contact).source.commons).contact == sent


@pytest.mark.parametrize(
    ("contact", "problem"),
    [
        ("you@example.org", "the manual's example"),
        ("ann@163.com", "not recognised"),
        ("ann@localhost", "not recognised"),
        ("ann@lab.test " + "and others " * 50, "not recognised"),
    ],
)
def test_a_contact_that_would_not_get_its_own_rate_is_refused_for_wikimedia_alone(contact, problem):
    with pytest.raises(UserError, match=f"{problem}.*User:NAME"):
        introduced(job(classes=["A"], contact=contact).source.commons)
    assert introduced(job(classes=["A"], contact=contact, api="https://wiki.test/api.php").source.commons)


def test_a_form_takes_categories_urls_and_named_classes():
    text = """
        Ardea cinerea\r
        https://commons.wikimedia.org/wiki/Category:Grus_grus
        Category:Star Trek: Voyager

        {{ stork }}: Ciconia ciconia | [[:Category:Ciconia nigra|black]]
        {{ stork }}: Category:"Storks" $(id)
        other: random 500
    """
    assert classes_from_text(text) == {
        "Ardea cinerea": ["Ardea cinerea"],
        "Grus grus": ["Grus grus"],
        "Star Trek: Voyager": ["Star Trek: Voyager"],
        "{{ stork }}": ["Ciconia ciconia", "Ciconia nigra", '"Storks" $(id)'],
        "other": {"random": 500},
    }
    with pytest.raises(UserError, match='"<b>" cannot be a category'):
        classes_from_text("bold: <b>")


def test_added_classes_stay_with_the_model_unless_the_job_has_its_own():
    current = job(classes=["Herons"], added_classes={"stork": "Storks", "crane": "Cranes", "ibis": "Ibises"})
    later = job(classes={"Herons": "Herons", "stork": "Ciconia", "grus": "cranes"}, added_classes=["Gulls"])

    merged = with_added_classes(later, current).source.commons

    assert list(merged.standing_additions) == ["ibis", "Gulls"]
    assert merged.classes == later.source.commons.classes
    assert with_added_classes(later, None) == later
