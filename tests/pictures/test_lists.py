"""The lists of labels that people bring most, named as the source or found in a folder."""

import io
import json
import tarfile
import zipfile

import openpyxl
import pytest

from imagepipeline.spec import load_job
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.labelling import SEVERAL_LABELS
from tests.support.sources import column, contents, listed, photo, write_files

NAMES = ["images/a 1.jpg", "images/b.jpg", "images/c.jpg"]
COCO = {
    "info": {"description": "Pets"},
    "images": [{"id": at + 7, "file_name": name[7:], "width": 56} for at, name in enumerate(NAMES)],
    "annotations": [{"image_id": at + 7, "category_id": at % 2 + 1} for at in (0, 0, 1, 2)],
    "categories": [{"id": 2, "name": "1"}, {"id": 1, "name": "0"}],
}


def workbook(**tabs):
    book = openpyxl.Workbook()
    book.active.append(["Labelled in spring"])
    for name, rows in tabs.items():
        tab = book.create_sheet(name)
        for row in rows:
            tab.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def lines(pattern):
    return "".join(pattern.format(at=at, path=name, label=at % 2) + "\n" for at, name in enumerate(NAMES))


def open_document(rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    return file.getvalue()


ROWS = [[name, at % 2] for at, name in enumerate(NAMES)]
LISTS = {
    "labels.xlsx": workbook(labels=[["Our pets"], [], ["File", "Class"], *ROWS]),
    "labels.ods": open_document([["path", "label"], *ROWS]),
    "bare.xlsx": workbook(labels=ROWS),
    "coco.json": json.dumps(COCO, indent=1),
    "annotations/instances.json": json.dumps(COCO),
    "all.lst": lines("{at}\t{label:f}\t{path}"),
    "automl.csv": lines("UNASSIGNED,{path},{label}"),
    "label-first.csv": "Our pets;\n" + lines("{label};{path}"),
}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "data", NAMES)


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


@pytest.mark.parametrize("name", LISTS)
def test_a_list_is_read_by_its_name_and_in_its_folder(folder, store, name):
    for reference in (write(folder / name, LISTS[name]), folder):
        listing = listed(store, **load_job(str(reference)).source.model_dump(exclude_defaults=True))
        assert list(column(listing, "label").values()) == ["0", "1", "0"]
        assert list(contents(listing).values()) == [*map(photo, range(3))]


@pytest.mark.parametrize(
    "content",
    [
        "TRAIN,images/a 1.jpg,0\nVALIDATION,images/b.jpg,1\nTEST,images/c.jpg,0\n",
        workbook(
            **{
                name: [["path", "label"], row]
                for name, row in zip(["Train", "Val", "Test"], ROWS, strict=True)
            }
        ),
    ],
    ids=["a column", "tabs"],
)
def test_its_splits_are_read(folder, store, content):
    listing = listed(store, manifest=write(folder / "list", content))
    assert list(column(listing, "split").values()) == ["train", "validation", "test"]


def test_a_label_that_is_merged_over_rows_counts_for_each(folder, store):
    book = openpyxl.load_workbook(io.BytesIO(LISTS["labels.xlsx"]))
    book["labels"].merge_cells("B4:B5")
    book.save(folder / "a.xlsx")
    assert list(column(listed(store, folder=folder), "label").values()) == ["0", "0", "0"]


def test_a_list_without_a_header_can_have_its_column_named(folder, store):
    file = write(folder / "a.csv", lines("{path},x{at},y{label}"))
    with pytest.raises(UserError, match="label: column 2"):
        listed(store, manifest=file)
    listing = listed(store, manifest={"path": file, "columns": {"label": "column 3"}})
    assert list(column(listing, "label").values()) == ["y0", "y1", "y0"]


def test_a_copy_of_the_list_in_another_form_must_agree(folder, store):
    write(folder / "labels.csv", lines("{path},{label}"))
    write(folder / "labels.xlsx", LISTS["labels.xlsx"])
    assert len(listed(store, folder=folder).records) == 3
    write(folder / "labels.xlsx", workbook(labels=[["path", "label"], *ROWS[:2], [NAMES[2], 1]]))
    with pytest.raises(UserError, match=r"labels\.xlsx gives 1 picture another label"):
        listed(store, folder=folder)


def test_cocos_objects_are_a_pictures_several_labels_in_each_split(tmp_path, store):
    coco = COCO | {"annotations": [*COCO["annotations"], {"image_id": 7, "category_id": 2}]}
    for split in ("train", "valid"):
        write_files(tmp_path / "data" / split, [name[7:] for name in NAMES])
        write(tmp_path / f"data/{split}/_annotations.coco.json", json.dumps(coco))
    listing = listed(store, folder=tmp_path / "data", labelling=SEVERAL_LABELS)
    assert column(listing, "label")["valid/a 1.jpg"] == "0;1"
    assert column(listing, "split")["valid/a 1.jpg"] == "test"


def shard(file, numbers, suffix):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w") as archive:
        for number in numbers:
            label = json.dumps({"label": number % 2, "width": 56}) if suffix == "json" else str(number % 2)
            for name, data in ((f"s{number}.jpg", photo(number)), (f"s{number}.{suffix}", label.encode())):
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file


@pytest.mark.parametrize("suffix", ["cls", "json"])
@pytest.mark.parametrize("pattern", ["{}/{}.tar", "pets-{}-00000{}.tar"])
def test_webdataset_shards(tmp_path, store, pattern, suffix):
    root = tmp_path / "data"
    shards = [
        shard(root / pattern.format(split, at), [2 * at, 2 * at + 1], suffix)
        for at, split in enumerate(["train", "train", "test"])
    ]
    assert list(column(listed(store, folder=shards[0]), "label").values()) == ["0", "1"]
    write(root / "classnames.txt", "cat\ndog\n")
    listing = listed(store, folder=root)
    labels, splits = column(listing, "label"), column(listing, "split")
    assert {data: (labels[key], splits[key]) for key, data in contents(listing).items()} == {
        photo(number): (("cat", "dog")[number % 2], "train" if number < 4 else "test") for number in range(6)
    }
    assert len(contents(listed(store, folder=root, labelled=False))) == 6


def task(name, **answers):
    results = [
        {"from_name": control, "type": min(value), "value": value} for control, value in answers.items()
    ]
    return {"data": {"image": f"/data/upload/3/1a2b3c4d-{name}"}, "annotations": [{"result": results}]}


def test_label_studio_with_several_controls_and_uploaded_pictures(folder, store):
    answers = {"animal": {"taxonomy": [["pet", "cat"]]}, "quality": {"choices": ["sharp"]}}
    file = write(folder / "export.json", json.dumps([task("a_1.jpg", **answers), task("b.jpg", **answers)]))
    with pytest.raises(UserError, match=r'(?s)several controls.*"animal".*"quality"'):
        listed(store, manifest=file, labelling=SEVERAL_LABELS)
    listing = listed(store, folder={"path": folder, "columns": {"label": "animal"}})
    assert list(column(listing, "label").values()) == ["cat", "cat"]
    assert list(contents(listing).values()) == [photo(0), photo(1)]

    write(file, json.dumps([task("b.jpg", box={"rectanglelabels": ["cat"]})]))
    with pytest.raises(UserError, match=r'"box" \(rectanglelabels\)'):
        listed(store, manifest=file)
