import io
import os
import shutil
import tarfile
import zipfile
import zlib

import inflate64
import pytest

import imagepipeline
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import ChangedPicture
from tests.support import tiny
from tests.support.sources import column, contents, listed, photo, write_files

NAMES = ["pets/train/cät/1.jpg", "pets/train/dog/1!.jpg", "pets/test/cät/1.jpg", "pets/test/dog/1.jpg"]


def packed(tmp_path, kind, names=NAMES):
    return shutil.make_archive(tmp_path / "packed", kind, write_files(tmp_path / "plain", names))


def zipped(file, members):
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_reads_as_its_folder_does(tmp_path, store, kind):
    archive = listed(store, folder=packed(tmp_path, kind, [*NAMES, "__MACOSX/pets/._1.jpg"]))
    plain = listed(store, folder=tmp_path / "plain")
    told = ["key", "label", "split", "sha1"]
    assert archive.records.select(told) == plain.records.select(told)
    assert contents(archive) == {name: photo(number) for number, name in enumerate(NAMES)}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_run_takes_an_archive_and_is_named_after_it(tmp_path, store, kind):
    photos = tiny.write_photos(tmp_path / "photos", numbers=range(20))
    archive = shutil.make_archive(tmp_path / "pets", kind, photos)
    options = {"store": store.root.uri, "until": "preprocess"}
    result = imagepipeline.run(archive, ["image.size=32"], **options)
    assert (result["name"], result["dataset"]["images"], result["work"]["decoded"]) == ("pets", 60, 60)
    assert imagepipeline.run(photos, ["image.size=32"], **options)["work"]["decoded"] == 0


def test_odd_names_stay_inside(tmp_path, store):
    members = {"../a/1.jpg": photo(0), "/b/1.jpg": photo(1), "b\\2.jpg": photo(2)}
    listing = listed(store, folder=zipped(tmp_path / "odd.zip", members))
    assert contents(listing) == {"a/1.jpg": photo(0), "b/1.jpg": photo(1), "b/2.jpg": photo(2)}


def test_a_member_that_lies_too_deep_is_refused(tmp_path, store):
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as archive:
        archive.writestr("a/" * 1500 + "1.jpg", b"")
    with pytest.raises(UserError, match=r"deep\.zip has folders nested .* 128 levels"):
        listed(store, folder=tmp_path / "deep.zip")


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE])
def test_a_tars_header_is_refused_by_the_size_that_it_claims(tmp_path, store, kind):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, 1500 << 20
    (tmp_path / "long.tar").write_bytes(header.tobuf() + bytes(1024))
    with pytest.raises(UserError, match=r"long\.tar are over the limit of 1 MiB"):
        listed(store, folder=tmp_path / "long.tar")


def test_a_tars_headers_may_grow_with_its_files_but_no_faster(tmp_path, store):
    def write(name, count, size):
        with tarfile.open(tmp_path / name, "w:gz", compresslevel=1) as archive:
            for number in range(count):
                member = tarfile.TarInfo(f"{number % 2}/{number}.jpg")
                member.pax_headers = {"comment": "x" * size}
                archive.addfile(member)
        return tmp_path / name

    assert len(listed(store, folder=write("many.tgz", 500, 2000)).records) == 500
    with pytest.raises(UserError, match="over the limit of 1 MiB"):
        listed(store, folder=write("few.tgz", 4, 500_000))


def test_a_link_in_a_tar_never_leads_out_of_it(tmp_path, store):
    (tmp_path / "outside.jpg").write_bytes(photo(9))
    with tarfile.open(file := packed(tmp_path, "tar", ["a/1.jpg", "b/1.jpg"]), "a") as archive:
        for name, target in (("./b/in.jpg", "../a/1.jpg"), ("./b/out.jpg", str(tmp_path / "outside.jpg"))):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    listing = listed(store, folder=file)
    assert contents(listing) == {"a/1.jpg": photo(0), "b/1.jpg": photo(1), "b/in.jpg": photo(0)}
    assert "cannot be read" in column(listing, "error")["b/out.jpg"]


def test_a_damaged_member_costs_only_itself(tmp_path, store):
    file = zipped(tmp_path / "p.zip", {"a/1.jpg": photo(0), "b/1.jpg": photo(1), "b/2.jpg": photo(2)})
    file.write_bytes(file.read_bytes().replace(photo(2), photo(2)[::-1]))
    assert list(contents(listed(store, folder=file))) == ["a/1.jpg", "b/1.jpg"]


def test_an_archive_that_changes_after_listing_never_passes_for_the_old_one(tmp_path, store):
    file = zipped(tmp_path / "p.zip", {"a/1.jpg": photo(0), "b/1.jpg": photo(1)})
    listing = listed(store, folder=file)
    zipped(file, {"a/1.jpg": photo(0), "b/1.jpg": photo(2)})
    assert [type(data) for data in contents(listing).values()] == [bytes, ChangedPicture]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, store, kind):
    file = packed(tmp_path, kind)
    os.truncate(file, 5120 if kind == "tar" else 2500)
    with pytest.raises(UserError, match="not a whole archive"):
        listed(store, folder=file)


def test_an_archive_that_expands_too_far_is_refused_from_its_index(tmp_path, store):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a/1.jpg", photo(0))
        archive.infolist()[0].file_size = 3 << 29
    (tmp_path / "large.zip").write_bytes(file.getvalue())
    with pytest.raises(UserError, match="expands to over 1,024 MiB"):
        listed(store, folder=tmp_path / "large.zip")


def test_archives_stand_for_the_split_folders_unless_they_are_copies(tmp_path, store):
    (root := tmp_path / "data").mkdir()
    for at, split in enumerate(["train", "test"]):
        zipped(root / f"{split}.zip", {f"{split}/cat/1.jpg": photo(at), f"{split}/dog/1.jpg": photo(at + 2)})
    listing = listed(store, folder=root)
    assert list(column(listing, "split").values()) == ["test", "test", "train", "train"]
    assert list(column(listing, "label").values()) == ["cat", "dog"] * 2
    assert contents(listing)["train.zip/train/dog/1.jpg"] == photo(2)
    assert len(listed(store, folder=write_files(root, ["a/1.jpg", "b/1.jpg"])).records) == 2


@pytest.mark.parametrize("header", ["file_name", "image_file_name"])
def test_hugging_faces_metadata_inside_such_archives(tmp_path, store, header):
    (root := tmp_path / "data").mkdir()
    for split in ("train", "test"):
        sheet = f"{header},label\n1.jpg,cat\n2.jpg,dog\n"
        zipped(root / f"{split}.zip", {"1.jpg": photo(0), "2.jpg": photo(1), "metadata.csv": sheet})
    listing = listed(store, folder=root)
    assert (column(listing, "label")["test.zip/2.jpg"], column(listing, "split")["test.zip/2.jpg"]) == (
        "dog",
        "test",
    )


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_names_in_a_code_page_are_asked_about(tmp_path, store, kind):
    names = ["表/1.jpg", "猫/1.jpg"]  # The second byte of the first is a backslash.
    file = tmp_path / f"p.{kind}"
    if kind == "zip":
        data = zipped(file, {"AA/1.jpg": photo(0), "BB/1.jpg": photo(1)}).read_bytes()
        file.write_bytes(
            data.replace(b"AA/1", "表/1".encode("cp932")).replace(b"BB/1", "猫/1".encode("cp932"))
        )
    else:
        with tarfile.open(file, "w", format=tarfile.GNU_FORMAT, encoding="cp932") as archive:
            for name in names:
                archive.add(write_files(tmp_path / "plain", names) / name, name)
    with pytest.raises(UserError, match=r'Japanese, "表/1.jpg": source\.folder\.encoding: cp932'):
        listed(store, folder=file)
    listing = listed(store, folder={"path": file, "encoding": "cp932"})
    assert contents(listing) == {name: photo(number) for number, name in enumerate(names)}


def test_deflate64_is_read_and_another_rare_method_is_named(tmp_path, store):
    def write(method):
        with zipfile.ZipFile(tmp_path / f"{method}.zip", "w") as archive:
            for number, name in enumerate(["a/1.jpg", "b/1.jpg"]):
                deflater = inflate64.Deflater()
                archive.writestr(name, deflater.deflate(photo(number)) + deflater.flush())
                info = archive.getinfo(name)
                info.compress_type, info.file_size, info.CRC = (
                    method,
                    len(photo(number)),
                    zlib.crc32(photo(0)),
                )
        return tmp_path / f"{method}.zip"

    listing = listed(store, folder=write(9))
    assert contents(listing) == {"a/1.jpg": photo(0)} and "checksum" in column(listing, "error")["b/1.jpg"]
    with pytest.raises(UserError, match="rare method"):
        listed(store, folder=write(98))
