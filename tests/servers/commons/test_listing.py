"""Which files a category gives."""

import pytest

from imagepipeline_data.errors import UserError
from tests.support.wiki import by_class, errors, pictures, sizes
from tests.support.wiki_proxy import answer

BLUE = {"blue": "Blues"}


def rows(listing):
    return {row["key"]: row for row in listing.records.to_pylist()}


def test_a_category_of_more_than_one_reply_is_whole_though_a_reply_is_empty(listing, proxy):
    position = {"cmcontinue": "file||0", "continue": "-||", "outdated": "yes"}
    proxy.on("api", "cmtitle=Category:Crowd", answer({"continue": position, "query": {}}), times=1)

    assert sizes(listing(classes={"crowd": "Crowd", **BLUE})) == {"crowd": 520, "blue": 12}

    _, second, third = proxy.requests("api", "cmtitle=Category:Crowd")
    assert "outdated" in second.parameters
    assert "outdated" not in third.parameters
    assert max(seen.parameters["pageids"].count("|") + 1 for seen in proxy.requests("api", "imageinfo")) == 50
    assert (proxy.most_connections, len({seen.port for seen in proxy.downloads()})) == (2, 2)


@pytest.mark.parametrize(
    "pasted",
    [
        "серая_цапля",
        "https://commons.wikimedia.org/wiki/Category:%D0%A1%D0%B5%D1%80%D0%B0%D1%8F_%D1%86%D0%B0%D0%BF%D0%BB%D1%8F",
    ],
)
def test_a_title_may_be_pasted_in_any_script(listing, pasted):
    heron = by_class(listing(classes={"heron": pasted, **BLUE}))["heron"]
    assert heron == {"Цапля 000.jpg", "Цапля 001.jpg", "Цапля 002.jpg"}


def test_redirects_are_followed_and_reported(listing):
    found = listing(classes=["Red things", "Grey heron", "Blue things", "Old gulls"])

    assert sizes(found) == {"Red things": 12, "Grey heron": 3, "Blue things": 12, "Old gulls": 2 + 3}
    assert 'The category "Grey heron" redirects to "Серая цапля", which was followed.' in found.notes


@pytest.mark.parametrize(
    ("category", "message"),
    [
        ("Shorebrids", '"Shorebrids" does not exist. Did you mean "Shorebirds"'),
        ("Nothing yet", '"Nothing yet" is empty'),
        ("Loop", '"Loop" is empty'),
        ("Animals", '"Animals" has no files within `depth: 0`'),
        ("x" * 300, "cannot be a title"),
    ],
)
def test_a_category_without_files_is_an_error_before_any_work(listing, proxy, category, message):
    with pytest.raises(UserError, match=message):
        listing(classes={**BLUE, "bird": ["Reds", category]})
    assert not proxy.requests("api", "imageinfo")


def test_depth_goes_once_through_cycles_and_diamonds(listing, proxy):
    found = listing(classes={"bird": {"categories": "Birds", "depth": 9}, **BLUE})

    assert sizes(found)["bird"] == len(rows(found)) - 12 == 10
    shorebird = rows(found)["File:Shorebirds 106.jpg"]
    assert (shorebird["category_path"], shorebird["depth"]) == (["Birds", "Seabirds", "Shorebirds"], 2)
    assert len(proxy.requests("api", "cmtitle=Category:Shorebirds&cmtype=file")) == 1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"Birds"}),
        ({"depth": 1}, {"Birds", "Waders", "Seabirds", "Birds in art"}),
        (
            {"depth": 1, "hidden": True, "exclude": "* IN_art"},
            {"Birds", "Waders", "Seabirds", "Birds to check"},
        ),
        ({"depth": 2, "exclude": ["Category:Waders", "Sea*", "File:* art *"]}, {"Birds"}),
    ],
)
def test_depth_and_exclusions_bound_a_class(listing, settings, expected):
    birds = by_class(listing(classes={"bird": "Birds", **BLUE}, **settings))["bird"]
    assert {name.rpartition(" ")[0] for name in birds} == expected


def test_sounds_and_pages_without_a_file_are_left_out(listing):
    found = listing(classes={"sight": "Sounds and sights", "red": "Reds"})

    assert (sizes(found)["sight"], errors(found)) == (2, {})
    assert found.details["commons"]["classes"][0]["left_out"] == {"not a picture": 1, "no such file": 1}


def test_credits_are_kept_as_plain_text_and_any_may_be_absent(listing, proxy):
    author = "<span>O'Neil &amp; &quot;{{ 7*7 }}&quot; $(id) &lt;b&gt;</span>"
    proxy.credits["File:Red 000.jpg"] = {"Artist": author, "LicenseUrl": "https://example.org/free"}
    proxy.credits["File:Red 001.jpg"] = {}

    found = rows(listing(classes={"red": "Reds", **BLUE}))

    credits = [
        (found[f"File:Red 00{n}.jpg"]["licence"], found[f"File:Red 00{n}.jpg"]["author"]) for n in range(3)
    ]
    assert credits == [
        ("https://example.org/free", 'O\'Neil & "{{ 7*7 }}" $(id) <b>'),
        (None, None),
        ("CC BY-SA 4.0", "Some one"),
    ]
    assert found["File:Red 000.jpg"]["page"].endswith("File:Red_000.jpg")


def test_the_licence_filter_drops_other_and_unknown_licences_and_doubtful_files(listing, proxy):
    proxy.credits["File:Red 000.jpg"] = {"LicenseShortName": "GFDL"}
    proxy.credits["File:Red 001.jpg"] = {}
    proxy.credits["File:Red 002.jpg"] = {"LicenseShortName": "CC0", "DeletionReason": "Copied"}
    proxy.credits["File:Red 003.jpg"] = {"LicenseShortName": "CC0"}

    found = listing(classes={"red": "Reds", **BLUE}, licences=["cc0", "CC BY-SA *"])

    assert by_class(found)["red"] == set(pictures("red", range(3, 12)))
    with pytest.raises(UserError, match=r'"blue" has no pictures \(12 under another licence\)'):
        listing(classes={"red": "Reds", **BLUE}, licences="CC0")


def test_a_cap_is_stable_and_costs_only_its_own_size(listing, wiki, proxy):
    wiki.add_pictures("Growing", pictures("yellow", range(200), "Crowd"))
    classes = {"some": {"categories": "Growing", "cap": 20}, **BLUE}
    before = by_class(listing(classes=classes))["some"]
    assert len(proxy.requests("api", "extmetadata")) == 2

    newcomers = pictures("yellow", range(200, 260), "Crowd")
    wiki.add_pictures("Growing", newcomers)
    after = by_class(listing(classes=classes))["some"]

    assert len(before) == len(after) == 20
    assert set() < after - before <= set(newcomers)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("drop", {"bird": 6, "wader": 0}),
        ("first", {"bird": 8, "wader": 0}),
        ("nearest", {"bird": 6, "wader": 2}),
    ],
)
def test_a_file_in_two_classes_follows_the_rule(listing, rule, expected):
    classes = {"bird": {"categories": "Birds", "depth": 1}, "wader": ["Waders", "Reds"]}
    found = sizes(listing(classes=classes, overlap=rule))
    assert found == {"bird": expected["bird"], "wader": 12 + expected["wader"]}


def test_a_tie_between_classes_drops_the_file(listing):
    assert sizes(listing(classes=["Reds", "Purples"], overlap="nearest")) == {"Reds": 10, "Purples": 4}


def test_scoring_needs_no_second_class_and_loses_no_file_to_an_overlap(listing):
    assert sizes(listing(classes=["Reds"], labelled=False)) == {"Reds": 12}
    assert len(listing(classes=["Reds", "Purples"], labelled=False).records) == 16


def test_too_many_files_are_refused_before_they_are_listed(listing, proxy):
    with pytest.raises(UserError, match=r"reaches 532 files, and `limits.files` is 500"):
        listing(classes=["Crowd", "Reds"], limits={"files": 500})
    assert len(proxy.seen) == 1
