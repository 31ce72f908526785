"""TFRecords, HDF5 and synthetic pictures."""

import gzip
import io
import struct

import h5py
import numpy as np
import pytest
from PIL import Image

from imagepipeline_data.errors import UserError
from imagepipeline_data.records import encode_example, frame
from tests.support.sources import column, contents, listed, photo

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 12, 12, 3), dtype=np.uint8)


def arrays(listing):
    return np.array([np.asarray(Image.open(io.BytesIO(data))) for data in contents(listing).values()])


def field(number, payload):
    length, size = b"", len(payload)
    while size >= 128:
        length, size = length + bytes([size % 128 + 128]), size // 128
    return bytes([number * 8 + 2]) + length + bytes([size]) + payload


def write_floats(file, pictures, labels):
    """The predecessor's layout, written straight from protobuf's wire format."""

    def feature(name, values):
        return field(
            1, field(1, name) + field(2, field(2, field(1, struct.pack(f"<{len(values)}f", *values))))
        )

    pairs = zip(pictures, labels, strict=True)
    examples = (field(1, feature(b"image", one.ravel()) + feature(b"label", [label])) for one, label in pairs)
    file.write_bytes(b"".join(map(frame, examples)))
    return file


def write_hdf5(file, **content):
    with h5py.File(file, "w") as stream:
        for name, values in content.items():
            stream[name] = values
    return file


def test_the_predecessors_records(tmp_path, store):
    train = write_floats(tmp_path / "train.tfrecords", PIXELS[:3], [0, 1, 1])
    other = write_floats(tmp_path / "eval.tfrecords", PIXELS[3:], [0])
    listing = listed(store, tfrecords={"train": [train], "eval": [other]})
    assert (arrays(listing) == PIXELS).all()
    assert listing.records["label"].to_pylist() == ["0", "1", "1", "0"]
    assert column(listing, "split")["eval.tfrecords#0"] == "test"
    named = listed(store, tfrecords={"path": train, "classes": ["no", "yes"]})
    assert named.records["label"].to_pylist() == ["no", "yes", "yes"]


def test_flat_pixels_of_another_shape_or_range_need_their_setting(tmp_path, store):
    file = write_floats(tmp_path / "r", PIXELS[:, :10] / 255, [0, 1, 0, 1])
    with pytest.raises(UserError, match=r"source\.tfrecords\.shape"):
        listed(store, tfrecords=file)
    with pytest.raises(UserError, match="`range`"):
        listed(store, tfrecords={"path": file, "shape": [10, 12]})
    assert (
        arrays(listed(store, tfrecords={"path": file, "shape": [10, 12], "range": [0, 1]})) == PIXELS[:, :10]
    ).all()


@pytest.mark.parametrize(("name", "pack"), [("r.tfrecord", bytes), ("r.tfrecord.gz", gzip.compress)])
def test_standard_records(tmp_path, store, name, pack):
    examples = [
        {"image/encoded": photo(n), "image/key": b"k%d" % n, "image/class/label": n, "image/class/text": text}
        for n, text in enumerate([b"cat", b"dog"])
    ]
    (tmp_path / name).write_bytes(pack(b"".join(frame(encode_example(example)) for example in examples)))
    listing = listed(store, tfrecords=tmp_path / name)
    assert contents(listing) == {"k0": photo(0), "k1": photo(1)}
    assert column(listing, "label") == {"k0": "cat", "k1": "dog"}


def test_features_can_be_chosen_and_labels_left_out(tmp_path, store):
    file = tmp_path / "r"
    file.write_bytes(frame(encode_example({"jpeg": photo(0), "kind": 4})))
    with pytest.raises(UserError, match=r"source\.tfrecords\.image"):
        listed(store, tfrecords=file)
    assert contents(listed(store, tfrecords={"path": file, "image": "jpeg"}, labelled=False)) == {
        "r#0": photo(0)
    }
    assert column(listed(store, tfrecords={"path": file, "image": "jpeg", "label": "kind"}), "label") == {
        "r#0": "4"
    }


@pytest.mark.parametrize("kind", ["tfrecords", "hdf5"])
def test_a_file_that_is_not_whole_is_named(tmp_path, store, kind):
    file = write_floats(tmp_path / "r", PIXELS, [0, 1, 0, 1])
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{file} is not a whole"):
        listed(store, **{kind: file})


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (PIXELS, {}),
        (PIXELS.transpose(0, 3, 1, 2), {}),
        (PIXELS / 255, {}),
        (PIXELS.astype("f4"), {}),
        (PIXELS.astype("u2") * 257, {}),
        (PIXELS / 127.5 - 1, {"range": [-1, 1]}),
    ],
)
def test_hdf5_layouts_give_the_same_pixels(tmp_path, store, images, options):
    file = write_hdf5(tmp_path / "d.h5", images=images, labels=[0, 1, 1, 0])
    assert (arrays(listed(store, hdf5={"path": file, **options})) == PIXELS).all()


@pytest.mark.parametrize(
    "labels", [[b"0", b"1", b"1", b"0"], [[0.0], [1.0], [1.0], [0.0]], np.eye(2)[[0, 1, 1, 0]]]
)
def test_hdf5_labels_and_chosen_arrays(tmp_path, store, labels):
    file = write_hdf5(tmp_path / "d.h5", **{"set/grey": PIXELS[..., 0], "set/kind": labels})
    listing = listed(store, hdf5={"path": file, "images": "set/grey", "labels": "/set/kind"})
    assert listing.records["label"].to_pylist() == ["0", "1", "1", "0"]
    assert (arrays(listing) == PIXELS[..., 0]).all()


def test_hdf5_gives_each_picture_a_weight_if_asked(tmp_path, store):
    file = write_hdf5(
        tmp_path / "d.h5", images=PIXELS, labels=[0, 1, 1, 0], w=[2, 0, np.nan, 0.5], bad=[1, -1, 1, 1]
    )
    assert listed(store, hdf5=file).records["weight"].null_count == 4
    assert listed(store, hdf5={"path": file, "weights": "w"}).records["weight"].to_pylist() == [
        2,
        0,
        None,
        0.5,
    ]
    with pytest.raises(UserError, match="a number of 0 or more for each of the 4"):
        listed(store, hdf5={"path": file, "weights": "bad"})


def test_hdf5_of_encoded_files_without_labels(tmp_path, store):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("X", (1,), h5py.vlen_dtype(np.uint8))[0] = np.frombuffer(photo(0), np.uint8)
    assert contents(listed(store, hdf5=tmp_path / "d.h5", labelled=False)) == {"d.h5#0": photo(0)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"imags": PIXELS}, 'no array "images". Did you mean "imags"'),
        ({"images": PIXELS, "labels": [0, 1]}, "for each of the 4 pictures"),
        ({"images": PIXELS.reshape(4, -1), "labels": [0, 1, 0, 1]}, r"shape \(4, 432\)"),
        ({"images": PIXELS / 127.5 - 1, "labels": [0, 1, 0, 1]}, "`range`"),
    ],
)
def test_hdf5_mistakes_are_named(tmp_path, store, content, message):
    with pytest.raises(UserError, match=message):
        listed(store, hdf5=write_hdf5(tmp_path / "d.h5", **content))


def test_synthetic_pictures_are_seeded_distinct_and_learnable(store):
    listing = listed(store, synthetic={"pictures": 60, "classes": 4})
    pictures, labels = contents(listing), np.array(listing.records["label"].to_pylist())
    assert len(set(pictures.values())) == len(set(column(listing, "sha1").values())) == 60
    assert contents(listed(store, synthetic={"pictures": 60, "classes": 4})) == pictures
    assert not set(contents(listed(store, synthetic={"pictures": 60, "seed": 1})).values()) & set(
        pictures.values()
    )
    colours = arrays(listing).mean(axis=(1, 2))
    nearest = np.linalg.norm(colours[:, None] - colours[:4], axis=2).argmin(axis=1)
    assert len(set(labels)) == 4
    assert (labels[nearest] == labels).all()


@pytest.mark.parametrize(("kind", "white"), [("uint8", 255), ("float32", 1)])
def test_raw_pixels_with_their_own_height_and_width(tmp_path, store, kind, white):
    pictures = [PIXELS[0, :10], PIXELS[1, :, :7]]
    examples = [
        {"image_raw": (one / (255 / white)).astype(kind).tobytes(), "label": label}
        | dict(zip(("height", "width", "depth"), one.shape, strict=True))
        for label, one in enumerate(pictures)
    ]
    (file := tmp_path / "r").write_bytes(b"".join(frame(encode_example(each)) for each in examples))
    if kind != "uint8":
        with pytest.raises(UserError, match=r"\.dtype"):
            listed(store, tfrecords=file)
    found = contents(listed(store, tfrecords={"path": file, "dtype": kind, "range": [0, white]})).values()
    assert all(map(np.array_equal, (Image.open(io.BytesIO(data)) for data in found), pictures))


@pytest.mark.parametrize("source", [{"hdf5": "train_x.h5"}, {"hdf5": "*.h5"}, {"folder": ""}], ids=str)
def test_hdf5_with_its_labels_in_a_second_file(tmp_path, store, source):
    (folder := tmp_path / "data").mkdir()
    write_hdf5(folder / "train_x.h5", x=PIXELS)
    write_hdf5(folder / "train_y.h5", y=np.reshape([0, 1, 1, 0], (4, 1, 1, 1)))
    listing = listed(store, **{kind: folder / name for kind, name in source.items()})
    assert listing.records["label"].to_pylist() == ["0", "1", "1", "0"]
    assert (arrays(listing) == PIXELS).all()
