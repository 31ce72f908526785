import hashlib
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import ONE_LABEL, SEVERAL_LABELS
from imagepipeline_data.sources.labels import renamed
from tests.support.sources import column, contents, listed, photo, write_files

NAMES = ["cat/1.jpg", "cat/é 2.jpg", "cat/3.jpg", "dog/4.jpg", "dog/5.jpg"]
LABELS = {name: name[:3] for name in NAMES}
CORRECTED = {"cat/1.jpg": "cat", "cat/é 2.jpg": "dog", "dog/4.jpg": "dog", "dog/5.jpg": "dog"}


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", NAMES)


def written(file, text, encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode(encoding))
    return file


def picked(file, pool, labels):
    """Writes pictures into the pool, and a sheet such as `pick` makes of them."""
    lines = ["key,label,suggested,score,path,sha1"]
    for number, (key, label) in enumerate(labels.items(), 100):
        (pool / key).parent.mkdir(parents=True, exist_ok=True)
        (pool / key).write_bytes(photo(number))
        lines.append(f"{key},{label},cat,0.5,{pool / key},{hashlib.sha1(photo(number)).hexdigest()}")
    return written(file, "\n".join(lines))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("key,label\ncat/é 2.jpg,dog\ncat/3.jpg,\n", "utf-8"),
        ("Round 1\r\n\r\nKey;Label;Note\r\ncat/é 2.jpg ; Dog ;x\r\n;;\r\ncat/3.jpg; \r\n", "cp1252"),
        ("label\tkey\ndog\tcat\\é 2.jpg\n\t./cat/3.jpg\n", "utf-16"),
        ("path,class\ncat/e\u0301 2.jpg,dog\ncat/3.jpg", "utf-8-sig"),
        ("cat/é 2.jpg,dog\ncat/3.jpg,\n", "utf-8"),
        ('[{"key": "cat/é 2.jpg", "label": "dog"}, {"key": "cat/3.jpg", "label": null}]', "utf-8"),
    ],
)
def test_a_file_relabels_and_drops_however_it_was_saved(store, photos, tmp_path, text, encoding):
    listing = listed(store, folder=photos, corrections=written(tmp_path / "round.csv", text, encoding))
    assert column(listing, "label") == CORRECTED and not listing.warnings
    assert "source.corrections labelled 0 pictures, relabelled 1 and left out 1." in listing.notes


def test_a_folder_of_rounds_adds_up_in_their_order_even_inside_the_source(store, photos):
    (rounds := photos / "rounds").mkdir()
    assert column(listed(store, folder=photos, corrections=rounds), "label") == LABELS
    written(rounds / "round2.csv", "key,label\ncat/é 2.jpg,dog\ncat/1.jpg,\ncat/3.jpg,dog")
    written(rounds / "round10.csv", "key,label\ncat/1.jpg,cat\ncat/3.jpg,")
    written(rounds / "~$round10.csv", "a spreadsheet's lock")
    assert column(listed(store, folder=photos, corrections=rounds), "label") == CORRECTED


def test_a_row_with_a_path_adds_its_picture_and_spares_another_of_the_same_key(store, photos, tmp_path):
    pool = tmp_path / "pool"
    first = picked(
        tmp_path / "1.csv", pool, {"a.jpg": "dog", "cat/1.jpg": "dog", "cat/3.jpg": "", "b": "dog"}
    )
    second = written(tmp_path / "2.csv", "key,label\na.jpg,cat\nb,")
    listing = listed(store, folder=photos, corrections=[first, second])
    assert column(listing, "label") == LABELS | {"a.jpg": "cat", f"{pool}/cat/1.jpg": "dog"}
    assert contents(listing)["a.jpg"] == photo(100) and not listing.warnings


def test_the_unfilled_original_of_a_sheet_undoes_nothing(store, photos, tmp_path):
    picked(tmp_path / "rounds/done.csv", tmp_path / "pool", {"a.jpg": "dog"})
    picked(tmp_path / "rounds/round1.csv", tmp_path / "pool", {"a.jpg": ""})
    listing = listed(store, folder=photos, corrections=tmp_path / "rounds")
    assert column(listing, "label") == LABELS | {"a.jpg": "dog"}
    assert listing.warnings == ('round1.csv has no labels yet. Fill in its column "label".',)


def test_added_pictures_are_found_after_a_move_and_never_mistaken_for_others(store, tmp_path):
    write_files(tmp_path / "old/photos", NAMES)
    picked(tmp_path / "old/rounds/1.csv", tmp_path / "old/pool", {"cat/1.jpg": "dog"})
    new = (tmp_path / "old").rename(tmp_path / "new")
    (new / "photos/cat/1.jpg").rename(aside := tmp_path / "1.jpg")
    listing = listed(store, folder=new / "photos", corrections=new / "rounds")
    assert contents(listing)["cat/1.jpg"] == photo(100)

    aside.rename(new / "photos/cat/1.jpg")
    shutil.rmtree(new / "pool")
    listing = listed(store, folder=new / "photos", corrections=new / "rounds")
    assert column(listing, "label") == LABELS and "1 of the 1 corrections in 1.csv" in listing.warnings[0]


def test_a_tables_rows_are_known_by_their_bytes_when_they_shift(store, tmp_path):
    rows = {"image": [photo(number) for number in range(3)], "label": ["cat", "cat", "dog"]}
    pq.write_table(pa.table(rows), table := tmp_path / "t.parquet")
    keys = list(column(listed(store, table=table), "label"))
    text = f"key,label,sha1\n{keys[0]},dog,{hashlib.sha1(photo(1)).hexdigest()}"
    listing = listed(store, table=table, corrections=written(tmp_path / "1.csv", text))
    assert list(column(listing, "label").values()) == ["cat", "dog", "dog"]


def source_of(kind, folder, pictures):
    """Writes a source of {key: (the picture's number, its label)}, and returns its settings."""
    shutil.rmtree(folder, ignore_errors=True)
    for key, (number, _) in pictures.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(photo(number))
    if kind == "folder":
        return {"folder": folder}
    if kind == "archive":
        return {"folder": shutil.make_archive(f"{folder}{len(pictures)}", "zip", folder)}
    rows = [{"key": key, "image": photo(number), "label": label} for key, (number, label) in pictures.items()]
    pq.write_table(pa.Table.from_pylist(rows), table := folder / "t.parquet")
    if kind == "table":
        return {"table": table}
    lines = [f"{key},{label}" for key, (_, label) in pictures.items()]
    manifest = {"manifest": written(folder / "all.csv", "\n".join(["path,label", *lines]))}
    if kind == "pixels":
        for key in pictures:
            (folder / key).unlink()
    return manifest | ({"pixels": table} if kind == "pixels" else {})


def sha1(number):
    return hashlib.sha1(photo(number)).hexdigest()


@pytest.mark.parametrize("labelling", [ONE_LABEL, SEVERAL_LABELS], ids=["one", "several"])
@pytest.mark.parametrize("kind", ["folder", "archive", "manifest", "table", "pixels"])
def test_a_row_follows_its_sha1_and_spares_a_file_that_took_its_name(store, tmp_path, kind, labelling):
    rows = f"key,label,sha1\ncat/a.jpg,dog,{sha1(1)}\ncat/b.jpg,,{sha1(2)}\ncat/c.jpg,dog,{sha1(3)}"
    moved = {"cat/new.jpg": (1, "cat"), "dog/b.jpg": (2, "dog"), "dog/d.jpg": (4, "dog")}
    others = {"cat/a.jpg": (5, "cat"), "cat/b.jpg": (6, "cat"), "cat/c.jpg": (7, "cat")}
    source = source_of(kind, tmp_path / "photos", moved | others)
    listing = listed(store, **source, corrections=written(tmp_path / "1.csv", rows), labelling=labelling)
    assert column(listing, "label") == dict.fromkeys(others, "cat") | {
        "cat/new.jpg": "dog",
        "dog/d.jpg": "dog",
    }
    [warning] = listing.warnings
    assert '1 of the 3 corrections in 1.csv match no picture, such as "cat/c.jpg"' in warning


def test_a_key_chooses_among_identical_files_and_otherwise_all_are_meant(store, tmp_path):
    copies = {
        "cat/a.jpg": (1, "cat"),
        "dog/a.jpg": (1, "dog"),
        "dog/b.jpg": (2, "dog"),
        "cat/c.jpg": (3, "cat"),
    }
    source = source_of("folder", tmp_path / "photos", copies)
    for key, dropped in (("cat/a.jpg", {"cat/a.jpg"}), ("cat/old.jpg", {"cat/a.jpg", "dog/a.jpg"})):
        corrections = written(tmp_path / "1.csv", f"key,label,sha1\n{key},,{sha1(1)}")
        assert (
            column(listed(store, **source, corrections=corrections), "label").keys()
            == copies.keys() - dropped
        )


def test_a_picked_label_follows_its_file_in_a_half_labelled_manifest(store, tmp_path):
    sheet = picked(tmp_path / "1.csv", pool := tmp_path / "pool", {"a.jpg": "dog"})
    source = source_of("manifest", pool, {"a.jpg": (1, ""), "b.jpg": (100, ""), "c.jpg": (2, "cat")})
    listing = listed(store, **source, unlabelled="skip", corrections=sheet)
    assert column(listing, "label") == {"b.jpg": "dog", "c.jpg": "cat"}


def test_a_file_that_took_a_picked_ones_name_is_not_added(store, photos, tmp_path):
    sheet = picked(tmp_path / "1.csv", pool := tmp_path / "pool", {"a.jpg": "dog", "b.jpg": "dog"})
    (pool / "a.jpg").write_bytes(photo(7))
    later = written(tmp_path / "2.csv", f"key,label,sha1\nother.jpg,cat,{sha1(101)}")
    assert column(listed(store, folder=photos, corrections=[sheet, later]), "label") == LABELS | {
        "b.jpg": "cat"
    }


SUSPECTS = "key,label,suggested,log_odds,split,page,sha1"


@pytest.mark.parametrize(
    ("kind", "key", "label", "reported"),
    [
        ("manifest", "cat/a.jpg", "owl", ",reported_label"),
        ("folder", "owl/a.jpg", "owl", ",reported_label"),
        ("manifest", "cat/a.jpg", "dog", ""),
        ("folder", "owl/a.jpg", "owl", ""),
    ],
)
def test_a_suspect_that_was_not_edited_yields_to_a_fix_in_the_source(
    store, tmp_path, kind, key, label, reported
):
    rest = {
        "cat/b.jpg": (2, "cat"),
        "cat/c.jpg": (3, "cat"),
        "owl/d.jpg": (4, "owl"),
        "dog/e.jpg": (5, "dog"),
    }
    rows = [
        f"cat/{name}.jpg,{typed},dog,1.5,train,,{sha1(number)}{reported and ',cat'}"
        for number, (name, typed) in enumerate({"a": "cat", "b": "dog", "c": "owl"}.items(), 1)
    ]
    corrections = written(tmp_path / "1.csv", "\n".join([SUSPECTS + reported, *rows]))
    source = source_of(kind, tmp_path / "photos", {key: (1, label), **rest})
    labels = column(listed(store, **source, corrections=corrections), "label")
    assert [labels[each] for each in (key, "cat/b.jpg", "cat/c.jpg")] == [label, "dog", "owl"]


def test_an_older_list_that_replaced_its_rounds_keeps_a_correction_that_the_model_doubts(store, tmp_path):
    source = source_of("manifest", tmp_path / "photos", {"a.jpg": (1, "cat"), "b.jpg": (2, "dog")})
    rows = f"{SUSPECTS}\na.jpg,dog,cat,1.5,train,,{sha1(1)}\nb.jpg,cat,cat,,earlier round,,"
    listing = listed(store, **source, corrections=written(tmp_path / "1.csv", rows))
    assert column(listing, "label") == {"a.jpg": "dog", "b.jpg": "cat"}


@pytest.mark.parametrize("header", [SUSPECTS, "Key;Suggested;Log odds", "key,label,reported_label"])
def test_a_list_of_suspects_is_no_list_of_exclusions(store, photos, tmp_path, header):
    with pytest.raises(UserError, match=r"bad\.txt is a report's list of suspects.*source\.corrections"):
        listed(store, folder=photos, exclude=written(tmp_path / "bad.txt", f"{header}\ncat/1.jpg"))


def test_a_half_labelled_manifest_uses_its_labelled_rows_if_the_job_says_so(store, photos, tmp_path):
    manifest = written(photos / "all.csv", "path,label\ncat/1.jpg,0\ncat/3.jpg,\ndog/4.jpg,1\ndog/5.jpg,")
    source = {"manifest": {"path": manifest, "classes": ["cat", "dog"]}}
    assert list(column(listed(store, **source), "error").values()) == [None, "it has no label"] * 2
    listing = listed(store, **source, unlabelled="skip")
    assert column(listing, "label") == {"cat/1.jpg": "cat", "dog/4.jpg": "dog"}
    assert "Left out 2 pictures without a label in the source." in listing.notes

    corrections = written(tmp_path / "1.csv", "key,label\ncat/3.jpg,cat\ndog/5.jpg,1")
    listing = listed(store, **source, unlabelled="skip", corrections=corrections)
    assert list(column(listing, "label").values()) == ["cat", "cat", "dog", "dog"]
    assert len(listed(store, **source, unlabelled="skip", labelled=False).records) == 4


def test_what_a_spreadsheet_does_to_a_cell_is_undone(store, tmp_path):
    photos = write_files(tmp_path / "photos", ["=a/1.jpg", "=a/2.jpg", "007/3.jpg", "007/4.jpg"])
    corrections = written(tmp_path / "1.csv", "key,label\n'=a/1.jpg,7\n007/3.jpg,'=a")
    labels = column(listed(store, folder=photos, corrections=corrections), "label")
    assert labels == {"=a/1.jpg": "007", "=a/2.jpg": "=a", "007/3.jpg": "=a", "007/4.jpg": "007"}


@pytest.mark.parametrize(
    ("rename", "label", "final"),
    [
        ({"dog": "pet"}, "pet", "pet"),
        ({"dog": "pet"}, "dog", "pet"),
        ({"dog": "cat", "cat": "dog"}, "cat", "cat"),
    ],
)
def test_a_label_is_the_models_name_for_the_class(store, photos, tmp_path, rename, label, final):
    corrections = written(tmp_path / "1.csv", f"key,label\ncat/1.jpg,{label}")
    listing = listed(store, folder=photos, corrections=corrections, rename=rename)
    assert renamed(listing.records, rename, ONE_LABEL)["label"][0].as_py() == final and not listing.warnings


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        (
            "cat/1.jpg,dog\ncat/9.jpg,dog",
            '1 of the 2 corrections in 1.csv match no picture, such as "cat/9.jpg"',
        ),
        ("cat/1.jpg,dog\ncat/1.jpg,cat", '1.csv has several labels for "cat/1.jpg", as in line 3.'),
    ],
)
def test_a_likely_slip_is_a_warning(store, photos, tmp_path, rows, warning):
    corrections = written(tmp_path / "1.csv", f"key,label\n{rows}")
    [found] = listed(store, folder=photos, corrections=corrections).warnings
    assert warning in found


def test_a_new_class_that_looks_mistyped_stops_the_run(store, photos, tmp_path):
    corrections = written(tmp_path / "1.csv", "key,label\ncat/1.jpg,dogg")
    with pytest.raises(
        UserError, match=r'(?s)line 2: "dogg" is a new class. Did you mean "dog".*source.keep'
    ):
        listed(store, folder=photos, corrections=corrections)
    assert (
        column(listed(store, folder=photos, corrections=corrections, keep="dogg"), "label")["cat/1.jpg"]
        == "dogg"
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("key\ncat/1.jpg", r"needs the header `key,label`.*source\.exclude"),
        ("key,label\n,dog", "line 2: the label has no key"),
        (json.dumps([{"key": "cat/1.jpg", "label": ["a", "b"]}]), "item 1: .* is not a single value"),
        ("key,label\n" + "".join(f"{n}.jpg,dog\n" for n in range(5)), r'"0\.jpg".*like "cat/1\.jpg"'),
    ],
)
def test_a_file_that_cannot_be_meant_stops_the_run(store, photos, tmp_path, text, problem):
    with pytest.raises(UserError, match=problem):
        listed(store, folder=photos, corrections=written(tmp_path / "1.csv", text))


def test_a_picked_sheet_is_a_manifest_of_its_labelled_rows(store, tmp_path):
    sheet = picked(tmp_path / "1.csv", pool := tmp_path / "pool", {"a.jpg": "'-x", "b.jpg": "", "c.jpg": "y"})
    assert column(listed(store, manifest=sheet), "label") == {f"{pool}/a.jpg": "-x", f"{pool}/c.jpg": "y"}
