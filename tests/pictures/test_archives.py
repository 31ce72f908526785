import io
import os
import shutil
import tarfile
import zipfile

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
