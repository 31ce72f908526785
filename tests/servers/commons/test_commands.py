"""`preview` and `run`, as a user calls them."""

import json
import os
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq

import imagepipeline
from tests.support import tiny
from tests.support.wiki import pictures

AWKWARD_CLASS = "[bold]<b>{{ 7*7 }}</b> :smile:"
AWKWARD_CATEGORY = "O'Neil's \"birds\" $(id) & `more`"


def succeed(*arguments):
    done = tiny.imagepipeline(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_preview_shows_sizes_overlaps_and_subcategories_and_downloads_nothing(
    job, wiki, proxy, store, listing
):
    wiki.add_pictures(AWKWARD_CATEGORY, pictures("green", [102], "Waders") | pictures("red", range(4)))
    classes = {
        "bird": {"categories": "Birds", "depth": 2},
        AWKWARD_CLASS: AWKWARD_CATEGORY,
        "rest": {"random": 5},
    }
    arguments = ("preview", job(classes=classes), "--store", store.root)

    result = json.loads(succeed(*arguments, "--json"))

    assert [(one["class"], one["pictures"]) for one in result["classes"]] == [
        ("bird", 9),
        (AWKWARD_CLASS, 4),
        ("rest", 5),
    ]
    assert result["overlaps"] == [{"classes": ["bird", AWKWARD_CLASS], "files": 1}]
    assert result["classes"][0]["largest_subcategories"][0] == {
        "category": "Seabirds",
        "depth": 1,
        "pictures": 4,
    }
    assert result["download"]["pictures"] == 18
    assert result["download"]["seconds"] > 0
    assert not proxy.requests("media")
    assert not proxy.requests("api", "iiurlwidth"), "asking for a thumbnail may make the wiki render it"
    assert not (store / "sources/commons/models").exists()

    listing(classes={"bird": "Birds", "red": "Reds"})
    text = succeed(*arguments, "--set", "source.commons.classes.rest=Gulls")
    assert AWKWARD_CLASS in text
    assert "To download: 10 pictures" in text


def test_a_misspelt_category_ends_with_one_message_and_exit_2(job, store):
    done = tiny.imagepipeline("run", job(classes=["Reds", "Bleus"]), "--store", store.root)

    assert done.returncode == 2
    assert 'Error: source.commons, class "Bleus": the category "Bleus" does not exist.' in done.stderr
    assert "Traceback" not in done.stderr


def test_too_many_categories_are_refused_quickly_and_within_a_gigabyte(job, wiki, proxy, store):
    wiki.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 30000)"
        " INSERT INTO page (page_namespace, page_title, page_random, page_touched, page_latest, page_len)"
        " SELECT 14, 'Branch_' || i, 0, '20200101000000', 0, 0 FROM n"
    )
    wiki.execute(
        "INSERT INTO categorylinks (cl_from, cl_to, cl_sortkey, cl_timestamp, cl_type) SELECT page_id,"
        " 'Everything', page_title, '20200101000000', 'subcat' FROM page WHERE page_title GLOB 'Branch_*'"
    )
    preview = tiny.command("preview", job(classes=["Everything", "Reds"], depth=5), "--store", store.root)
    threads = {"OPENBLAS_NUM_THREADS": "1"}  # Each reserves memory, however little it is used.

    done = subprocess.run(
        ["prlimit", f"--data={1 << 30}", *preview], capture_output=True, text=True, env=os.environ | threads
    )

    assert done.returncode == 2, done.stderr
    assert "more than 10,000 categories. Lower `depth`" in done.stderr
    assert len(proxy.seen) <= 1 + 10_000 / 500


def test_a_dataset_keeps_the_credits_and_takes_from_a_table_what_that_has(job, proxy, store, tmp_path):
    reds = pictures("red", range(10))
    table = {"image_file_name": [name.replace(" ", "_") for name in reds], "image": list(reds.values())}
    pq.write_table(pa.table(table), tmp_path / "pixels.parquet")
    (tmp_path / "unwanted.txt").write_text("File:Red 011.jpg\n")
    birds = job(
        {"pixels": "pixels.parquet", "exclude": "unwanted.txt"},
        classes={"red": "Red things", "bird": "Birds"},
        depth=2,
    )
    arguments = ("run", birds, "--store", store.root, "--until", "preprocess", "--json")

    preview = json.loads(succeed("preview", birds, "--store", store.root, "--json"))
    assert [one["pictures"] for one in preview["classes"]] == [11, 10]
    assert preview["download"]["pictures"] == 1 + 10

    first = json.loads(succeed(*arguments))

    assert first["work"]["downloaded"] == len(proxy.downloads()) == 1 + 10
    rows = {
        row["key"]: row for row in pq.read_table(f"{first['dataset']['uri']}/manifest.parquet").to_pylist()
    }
    assert len(rows) == 21
    row = rows["File:Waders 102.jpg"]
    assert (row["licence"], row["author"], row["category_path"], row["depth"]) == (
        "CC BY-SA 4.0",
        "Some one",
        ["Birds", "Waders"],
        1,
    )
    assert rows["File:Red 000.jpg"]["page"].endswith("File:Red_000.jpg")

    second = json.loads(succeed(*arguments))
    assert (second["dataset"], sum(second["work"].values())) == (first["dataset"], 0)


def test_added_classes_stay_with_the_model_until_a_rollback(job, store, tmp_path):
    file = job(classes={"red": "Reds", "blue": "Blues"})

    def run(outputs, *overrides, until=None):
        tiny.write_model_json(tmp_path / "model.json", outputs)
        settings = [f"promote.override=too few pictures for {outputs} classes", "train.epochs=1", *overrides]
        return imagepipeline.run(file, settings, store=store.root.uri, until=until)

    assert run(2)["version"] == 1
    assert run(3, "source.commons.added_classes={gull: Gulls}")["version"] == 2
    assert run(3, until="preprocess")["dataset"]["classes"] == ["blue", "red", "gull"]
    succeed("models", "rollback", "birds", "--store", store.root)
    assert run(2, until="preprocess")["dataset"]["classes"] == ["blue", "red"]
