import csv
import io
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import SEVERAL_LABELS
from tests.support.sources import column, contents, listed, photo, write_files

NAMES = ["a/1.jpg", "a/crème, brûlée.jpg", "b/x; y.jpg", "b/niño.jpg"]


@pytest.fixture
def manifest(tmp_path, store):
    write_files(tmp_path, NAMES)

    def read(content, *, labelled=True, **options):
        (tmp_path / "m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return listed(
            store, manifest={"path": tmp_path / "m.csv", **options}, labelled=labelled, keep="a,b;c"
        )

    return read


@settings(
    max_examples=120, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    labels=st.lists(
        st.sampled_from(["NA", "no", "007", "1e3", "null", "Müller", '5" nail', "a,b;c", "€"]),
        min_size=4,
        max_size=4,
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from([("path", "label"), ("File Name ", "CLASS"), ("filenames", "num_id")]),
    above=st.sampled_from(
        [[], [["Photos, spring; 2024"], []], [["Image"], ["Exported", "today", "by", "us"]]]
    ),
    blank=st.sampled_from([[], ["", ""], ["  "]]),
    slash=st.sampled_from("/\\"),
    step=st.sampled_from([1, -1]),
    extra=st.sampled_from([[], [""], ["notes"]]),
)
def test_however_it_was_saved_it_reads_the_same(
    manifest, labels, encoding, delimiter, ending, quoting, header, above, blank, slash, step, extra
):
    rows = [
        [*row[::step], *extra]
        for row in [header, *zip((n.replace("/", slash) for n in NAMES), labels, strict=True)]
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([*above, *rows[:2], blank, *rows[2:], blank])
    listing = manifest(text.getvalue().encode(encoding))
    assert column(listing, "label") == dict(zip(NAMES, labels, strict=True))
    assert listing.records["error"].null_count == 4


@settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(
        st.sampled_from([*',;"\n\t\0{}[]:\\é ', "path", "label", "weight", "a/1.jpg", "hdfs", "..", "1"])
    )
)
def test_any_text_gives_a_listing_or_a_message(manifest, pieces):
    for start in ("", "path,label\na/1.jpg,a\n", '{"path": "a/1.jpg", "label": 1}\n'):
        try:
            records = manifest(start + "".join(pieces)).records.to_pylist()
        except UserError as error:
            assert "m.csv" in str(error)
        else:
            assert all(row["error"] or (row["sha1"] and row["label"]) for row in records)


def test_json_and_parquet_equal_csv(manifest):
    rows = [
        {"path": NAMES[0], "label": 7, "sample_weight": 0.5},
        {"path": NAMES[3], "label": 8.0, "sample_weight": None},
    ]
    parquet = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), parquet)
    expected = manifest(f"path,label,sample_weight\n{NAMES[0]},7,0.5\n{NAMES[3]},8,\n").records
    for content in ("\n\n".join(map(json.dumps, rows)), json.dumps(rows, indent=1), parquet.getvalue()):
        assert manifest(content).records == expected


def test_another_encoding_can_be_named(manifest):
    content = "path,label\na/1.jpg,кошка\n".encode("cp1251")
    assert "source.manifest.encoding" in manifest(content).notes[0]
    assert column(manifest(content, encoding="cp1251"), "label") == {"a/1.jpg": "кошка"}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "stray"), [("cp1251", b"\x98"), ("utf-8", b"\xff"), ("utf-16", b"\0\xdc")]
)
def test_a_named_encoding_holds_for_every_byte(manifest, encoding, stray, ending):
    content = ending.join(["path,label", "a/1.jpg,кот", "b/1.jpg,кит"]).encode(encoding)
    with pytest.raises(UserError, match=f"m.csv, line 3: the byte 0x.. is not {encoding}"):
        manifest(content + stray, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_named_encoding_may_have_its_byte_order_mark(manifest, encoding):
    content = '\ufeff{"path": "a/1.jpg", "label": "кот"}'.encode(encoding)
    assert column(manifest(content, encoding=encoding), "label") == {"a/1.jpg": "кот"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a/1.jpg,{0}", "at least 10,001 classes, over the limit of 10,000"),
        ("x/{0}.jpg,cat", 'starts with 10,000 pictures of which none.*"x/0.jpg".*source.manifest.root'),
    ],
)
def test_a_hopeless_list_is_refused_before_its_end_is_read(manifest, row, message):
    with pytest.raises(UserError, match=message):
        manifest("\n".join(["path,label", *map(row.format, range(10_001)), "a,cell,too,many"]))


def test_paths_need_not_exist_where_a_table_has_the_pixels(tmp_path, store):
    (tmp_path / "m.csv").write_text("path,label\n" + "".join(f"{at}.jpg,cat\n" for at in range(10_001)))
    pq.write_table(pa.table({"key": ["7.jpg"], "image": [photo(7)]}), tmp_path / "t.parquet")
    listing = listed(store, manifest=tmp_path / "m.csv", pixels=tmp_path / "t.parquet")
    assert contents(listing) == {"7.jpg": photo(7)}


def test_labels_are_counted_and_not_their_combinations(tmp_path, store):
    write_files(tmp_path, ["1.jpg"])
    rows = "".join(f"1.jpg,{at // 40}+{at % 40}\n" for at in range(1600))
    (tmp_path / "m.csv").write_text("path,label\n" + rows)
    listing = listed(store, manifest=tmp_path / "m.csv", separator="+", labelling=SEVERAL_LABELS)
    assert column(listing, "label")["1.jpg"].count(";") == 39


@pytest.mark.parametrize("size", [200_000, 20_000_000])
@pytest.mark.parametrize(
    "content", ["path,label\na/1.jpg,X", "a/1.jpg a\nb/1.jpg X", '\n{"path": "a/1.jpg", "label": "X"}']
)
def test_a_huge_cell_is_named_as_such(manifest, content, size):
    with pytest.raises(UserError, match=r"line 2: .* A cell may have at most 131,072 characters"):
        manifest(content.replace("X", "x" * size))


def test_a_quote_that_swallows_a_long_file_is_named_as_such(manifest):
    with pytest.raises(UserError, match="line 2: a quote"):
        manifest('path,label\na/1.jpg,"a\n' + "b.jpg,b\n" * 20_000)


def test_accents_are_found_in_either_form(manifest, tmp_path):
    write_files(tmp_path, [unicodedata.normalize("NFD", "mac/é.jpg")])
    listing = manifest(f"path,label\nmac/é.jpg,é\n{unicodedata.normalize('NFD', 'b/niño.jpg,é')}\n")
    assert contents(listing) == {"mac/é.jpg": photo(0), "b/niño.jpg": photo(3)}
    assert set(column(listing, "label").values()) == {"é"}


def test_group_split_and_weight_columns(manifest):
    content = "path;label;group;split;sample_weight\na/1.jpg;a;g;Val;1,5\nb/niño.jpg;b;;;\n"
    rows = manifest(content).records.select(["group", "split", "weight"]).to_pylist()
    assert rows == [{"group": "g", "split": "validation", "weight": 1.5}, dict.fromkeys(rows[0])]
    assert manifest(content, columns={"weight": False}).records["weight"].null_count == 2


@pytest.mark.parametrize("first", [0, 1])
def test_two_manifests_with_a_root_chosen_columns_and_ids(tmp_path, store, first):
    root = write_files(tmp_path / "root", ["1.jpg", "2.jpg", "3.jpg"])
    (tmp_path / "train.csv").write_text(f"where,what,label\n1.jpg,{first},x\n2.jpg,{first + 1},x\n")
    (tmp_path / "val.csv").write_text(f"where,what,label\n3.jpg,{first + 1},x\n")
    files = {"train": tmp_path / "train.csv", "validation": tmp_path / "val.csv", "root": root}
    options = {"columns": {"path": "where", "label": "what"}, "classes": ["cat", "dog"]}
    listing = listed(store, manifest=files | options)
    assert column(listing, "label") == {"1.jpg": "cat", "2.jpg": "dog", "3.jpg": "dog"}
    assert column(listing, "split") == {"1.jpg": "train", "2.jpg": "train", "3.jpg": "test"}
    assert contents(listing)["3.jpg"] == photo(2)


def test_first_id_settles_what_the_labels_cannot(manifest):
    content, classes = "path,label\na/1.jpg,1\n", ["a", "b", "c"]
    with pytest.raises(UserError, match="first_id"):
        manifest(content, classes=classes)
    assert [column(manifest(content, classes=classes, first_id=n), "label")["a/1.jpg"] for n in (0, 1)] == [
        "b",
        "a",
    ]


def test_bad_rows_are_rejects_with_reasons(manifest):
    errors = column(
        manifest("path,label\na/1.jpg,a\ngone.jpg,a\nb/niño.jpg,\n,a\nC:\\x.jpg,a\na,a\n"), "error"
    )
    expected = ["does not exist", "no label", "no path", "another machine", "is a folder"]
    assert errors.pop("a/1.jpg") is None
    assert all(part in error for part, error in zip(expected, errors.values(), strict=True))


def test_a_repeated_row_counts_once_and_a_conflict_stays_visible(manifest):
    listing = manifest("path,label\na/1.jpg,cat\n./a/1.jpg,cat\na/1.jpg,dog\n")
    assert column(listing, "label") == {"a/1.jpg": "cat", "a/1.jpg (2)": "dog"}


def test_scoring_needs_no_label_column(manifest):
    assert list(contents(manifest("path\n" + "\n".join(NAMES), labelled=False))) == NAMES


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("path,label\n", {}, "has no pictures"),
        ("a/1.jpg,cat,2\n", {}, "Add a first line that names the columns"),
        ("path,lable\na/1.jpg,a\n", {}, 'no column "label". Did you mean "lable"'),
        ("path,label,Label\na/1.jpg,a,b\n", {}, "2 columns called"),
        ("path,label\na/1.jpg,a\n", {"columns": {"group": "site"}}, 'no column "site"'),
        ("path,label\nx/1.jpg,a\n", {}, "none can be used.*source.manifest.root"),
        ("path,label\na/1.jpg,a\n", {"root": "/no/such/folder"}, "root: /no/such/folder does not exist"),
        ("path,label\na/1.jpg,a\na,b.jpg,c\n", {}, "line 3: there are 3 cells"),
        ('path,label\na/1.jpg,"a\nb.jpg,b\n', {}, "line 2: a quote"),
        ("path,label,split\na/1.jpg,a,trian\n", {}, 'line 2: "trian" is not a split'),
        ("path;label;sample_weight\na/1.jpg;a;1,234\n", {}, '"1,234" is not a weight'),
        ("path,label,sample_weight\na/1.jpg,a,-1\n", {}, '"-1" is not a weight'),
        ("path,label\na/1.jpg,5\n", {"classes": ["a", "b"]}, "also a label 5"),
        ("path,label\na/1.jpg,cat\n", {"classes": ["a", "b"]}, '"cat" is no number'),
        ('{"path": "a/1.jpg", "label": ["a", "b"]}', {}, "set task: multi_label"),
        ('{"path": "a/1.jpg", "label": "a"}\n{"path"\n', {}, "line 2: this is not JSON"),
        (b"PK\x03\x04", {}, "Save the sheet as CSV"),
    ],
)
def test_mistakes_are_named(manifest, content, options, message):
    with pytest.raises(UserError, match=message):
        manifest(content, **options)


def test_one_hot_columns_beside_remarks_but_never_flags_beside_the_labels(manifest):
    rows = "path,cat,dog,remarks\na/1.jpg,1.0E+00,0,sharp\nb/niño.jpg,,TRUE,\n"
    assert list(column(manifest(rows), "label").values()) == ["cat", "dog"]
    with pytest.raises(UserError, match='line 4: "maybe" under "dog" is neither 0 nor 1'):
        manifest(rows + "c.jpg,1,maybe,\n")
    with pytest.raises(UserError, match='no column "label"'):
        manifest("path,breed,dark,blurred\na/1.jpg,pug,0,0\nb/niño.jpg,husky,1,0\n")


@pytest.mark.parametrize("space", "\f\u2003")
def test_a_label_of_any_white_space_is_no_label(manifest, space):
    assert (
        column(manifest(f"path,label\na/1.jpg,{space}\nb/niño.jpg,b\n"), "error")["a/1.jpg"]
        == "it has no label"
    )
