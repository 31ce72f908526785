"""Classes that are not one named category each: random, below a parent, listed, added, and as of a date."""

from datetime import UTC, datetime

import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons import wiki as wiki_module
from imagepipeline_data.sources.labelling import SEVERAL_LABELS
from tests.support.wiki import by_class, errors, pictures, sizes


def test_one_category_alone_gets_random_files_from_outside_it(listing):
    found = listing(classes={"crowd": {"categories": "Crowd", "cap": 15}})

    assert [row["label"] for row in found.records.to_pylist()] == ["crowd"] * 15 + ["other"] * 15
    assert not any(name.startswith("Crowd") for name in by_class(found)["other"])


def test_an_extra_test_set_of_one_category_gets_no_random_class(listing):
    assert sizes(listing(name="model/uploads", classes=["Reds"])) == {"Reds": 12}


def test_of_several_labels_a_file_has_each_category_even_beyond_a_cap_and_a_random_one_has_none(listing):
    classes = {"red": {"categories": "Reds", "cap": 1}, "purple": "Purples", "other": {"random": 3}}
    found = by_class(listing(classes=classes, labelling=SEVERAL_LABELS))
    assert set(found["red"]) & set(found["purple"]) == set(pictures("red", range(2)))
    assert len(found[";"]) == 3 and "other" not in found


def test_a_random_class_is_drawn_once_and_topped_up(listing, wiki, proxy):
    def others(count):
        records = listing(classes={"logo": "Logos", "other": {"random": count}}).records.to_pylist()
        return {row["key"] for row in records if row["label"] == "other"}

    wiki.add_pictures("Logos", pictures("red", range(3)))
    first = others(20)
    proxy.seen.clear()
    assert others(20) == first
    assert not proxy.requests("api", "list=random")

    more = others(25)
    assert first < more
    assert len(more) == 25

    now_a_logo = min(first)
    wiki.add_pictures("Logos", {now_a_logo.removeprefix("File:"): None})
    topped_up = others(25)
    assert (more - topped_up, len(topped_up)) == ({now_a_logo}, 25)


def test_a_random_class_that_cannot_be_filled_says_so(listing, proxy):
    for name in [*pictures("red", range(12)), *pictures("blue", range(2))]:
        proxy.credits[f"File:{name}"] = {"LicenseShortName": "CC0"}
    found = listing(classes={"red": "Reds", "other": {"random": 100}}, licences="CC0")
    assert 'The random class "other" has 2 of 100: no more were found.' in found.notes


def test_added_classes_join_the_others_and_only_they_are_downloaded(listing):
    before = listing(classes={"red": "Reds"})
    after = listing(classes={"red": "Reds"}, added_classes={"gull": "Gulls", "crimson": "Reds"})

    labels = [row["label"] for row in after.records.to_pylist()]
    assert labels == ["red"] * 12 + ["gull"] * 3 + ["other"] * 12
    assert after.downloaded == len(new_pictures(before, after))
    assert any('"crimson" gives way' in note for note in after.notes)


def new_pictures(before, after):
    def had(listing):
        return {row["sha1"] for row in listing.records.to_pylist() if not row["error"]}

    return had(after) - had(before)


def test_subcategories_of_a_parent_become_classes_and_keep_them_through_renames(listing, wiki):
    def classes():
        return listing(parent={"category": "Fruit", "min_pictures": 3}, exclude="* in art")

    def recategorise(old, new):
        wiki.execute("UPDATE categorylinks SET cl_to = ? WHERE cl_to = ?", new, old)

    for number, name in enumerate(["Apples", "Pears", "Plums", "Fruit in art"]):
        wiki.add_pictures(
            name, pictures("yellow", range(10 * number, 10 * number + 3 - (name == "Plums")), "Crowd")
        )
    with wiki.changes() as change:
        for name in ("Apples", "Pears", "Plums", "Fruit in art"):
            change.category(name, "Fruit")
    found = classes()
    assert sizes(found) == {"Apples": 3, "Pears": 3}
    assert 'Waiting for more pictures: "Plums" (2).' in found.notes

    wiki.add_pictures("Plums", pictures("yellow", [50], "Crowd"))
    with wiki.changes() as change:
        change.move("Category:Apples", "Category:Malus", redirect=False)
        change.category("Apples", "Fruit")  # Another category, under the old title.
        change.category("Pyrus", "Fruit")
        change.edit("Category:Pears", "{{Category redirect|Pyrus}}")
    recategorise("Apples", "Malus")
    recategorise("Pears", "Pyrus")
    wiki.add_pictures("Apples", pictures("yellow", range(60, 64), "Crowd"))

    renamed = by_class(classes())
    assert {name: renamed.pop(name) for name in ("Apples", "Pears")} == by_class(found)
    assert {name.partition(" (")[0]: len(files) for name, files in renamed.items()} == {
        "Plums": 3,
        "Apples": 4,
    }


@pytest.mark.parametrize(
    ("parent", "message"), [("Reds", "has no subcategories"), ("Brids", "does not exist")]
)
def test_a_parent_needs_subcategories(listing, parent, message):
    with pytest.raises(UserError, match=f'parent: .*"{parent}" {message}'):
        listing(parent=parent)


def test_a_parent_whose_classes_all_wait_says_which(listing):
    with pytest.raises(UserError, match=r'"Waders" \(2\). Raise `depth`, or lower `parent.min_pictures`'):
        listing(parent="Birds")


def test_a_named_category_keeps_its_class_after_a_rename_without_a_redirect(listing, wiki):
    wiki.add_pictures("Storks", pictures("yellow", range(3), "Crowd"))
    with wiki.changes() as change:
        change.category("Storks")
    before = listing(classes=["Storks", "Reds"])
    with wiki.changes() as change:
        change.move("Category:Storks", "Category:Ciconia", redirect=False)
    wiki.execute("UPDATE categorylinks SET cl_to = 'Ciconia' WHERE cl_to = 'Storks'")

    after = listing(classes=["Storks", "Reds"])

    assert by_class(after) == by_class(before)
    assert 'The category "Storks" was renamed to "Ciconia", which was followed.' in after.notes


def test_files_may_be_listed_by_title_url_or_page_id(listing, wiki):
    ((name, data),) = pictures("green", [300], "Before").items()
    with wiki.changes() as change:
        change.upload(name, data)
        change.move(f"File:{name}", "File:After.jpg")
    files = [
        "red_000.jpg",
        "https://commons.wikimedia.org/wiki/File:Red_001.jpg",
        wiki.page_id("Red 002.jpg"),
    ]
    absent = [f"{'Нет такого файла ' * 5}{number}.jpg" for number in range(40)]  # Too long for one URL.

    found = listing(
        classes={
            "some": {"files": [*files, name]},
            "none": {"files": ["Blue 000.jpg", "Call.wav", 999_999, *absent]},
        }
    )

    assert by_class(found) == {"some": {*pictures("red", range(3)), "After.jpg"}, "none": {"Blue 000.jpg"}}
    missing = dict.fromkeys(["999999", *(f"File:{title}" for title in absent)], "no such file")
    assert errors(found) == missing | {"File:Call.wav": "not a picture"}


def test_a_manifest_gives_files_and_labels(listing, wiki, tmp_path):
    manifest = tmp_path / "files.csv"
    rows = [
        "Title;Label",
        "File:Red 000.jpg;007",
        f"{wiki.page_id('Red 001.jpg')};007",
        "",
        "Цапля_000.jpg;NA",
    ]
    manifest.write_text("\r\n".join(rows), encoding="utf-16")
    expected = {"007": {"Red 000.jpg", "Red 001.jpg"}, "NA": {"Цапля 000.jpg"}}
    assert by_class(listing(manifest=str(manifest))) == expected

    manifest.write_text(f"page_id\n{wiki.page_id('Red 001.jpg')}\n")
    assert by_class(listing(manifest=str(manifest), labelled=False)) == {None: {"Red 001.jpg"}}
    with pytest.raises(UserError, match="label"):
        listing(manifest=str(manifest))


def test_dates_see_the_members_added_by_then_and_share_one_listing(listing, wiki, proxy, monkeypatch):
    def as_of(year):
        return listing(classes=["Old", "Reds", "Young"], as_of=year and datetime(year, 6, 1, tzinfo=UTC))

    wiki.add_pictures("Old", pictures("yellow", range(3), "Crowd"), added="2021-01-01")
    wiki.add_pictures("Old", pictures("yellow", range(3, 5), "Crowd"), added="2022-01-01")
    wiki.add_pictures("Young", pictures("yellow", range(5, 7), "Crowd"), added="2022-01-01")
    early = as_of(2021)
    assert sizes(early) == {"Old": 3, "Reds": 12}
    assert 'Waiting for more pictures: "Young" (0).' in early.notes
    assert any("today's members that had been added by then" in note for note in early.notes)

    proxy.seen.clear()
    wiki.add_pictures("Old", pictures("yellow", [9], "Crowd"), added="2021-01-01")
    assert sizes(as_of(2022)) == {"Old": 5, "Reds": 12, "Young": 2}
    assert not proxy.requests("api", "categorymembers")
    proxy.seen.clear()
    assert as_of(2021).records == early.records
    assert not proxy.seen

    assert sizes(as_of(None))["Old"] == 6
    assert sizes(as_of(2021))["Old"] == 3
    monkeypatch.setattr(wiki_module, "SHARED_SECONDS", 0)
    assert sizes(as_of(2021))["Old"] == 4


def test_a_listing_is_never_used_for_a_date_after_it(listing, wiki):
    wiki.add_pictures("Weekly", pictures("yellow", range(3), "Crowd"))
    listing(classes=["Weekly", "Reds"], as_of=datetime.now(UTC))
    wiki.add_pictures("Weekly", pictures("yellow", [3], "Crowd"))
    assert sizes(listing(classes=["Weekly", "Reds"], as_of=datetime.now(UTC)))["Weekly"] == 4
