import json
import os
import pickle
import struct
import tarfile
import zipfile
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from replens.core.errors import InputError
from replens.datasets import load_dataset
from tests.datasets.layouts import picture

PIXELS = np.stack([picture(code) for code in range(4)])
ROWS = PIXELS.transpose(0, 3, 1, 2).reshape(4, -1)


def png(code):
    file = BytesIO()
    picture(code).save(file, "PNG")
    return file.getvalue()


def opened(data):
    assert len(data.digests) == len(data)
    images = pickle.loads(pickle.dumps(data.images))
    return np.stack([images.open(row) for row in range(len(data))])


def tar(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, BytesIO(content))
    return path


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_webdataset_shards(tmp_path, suffix):
    for code, shard in enumerate(["pets-train-000000", "pets-train-000001", "pets-train-000002", "pets-test-000000"]):
        about = json.dumps({"farm": f"f{code}"}).encode()
        files = {"./s.cls": b"%d\n" % (code % 2), "./s.mask.png": png(9), "./s.png": png(code), "./s.json": about}
        tar(tmp_path / f"{shard}{suffix}", files)
    data = load_dataset(tmp_path)
    assert data.table[["label", "split", "farm"]].to_numpy().tolist()[:2] == [["1", "test", "f3"], ["0", "train", "f0"]]
    assert np.array_equal(opened(data), PIXELS[[3, 0, 1, 2]])
    assert np.array_equal(opened(load_dataset(tmp_path, image_column="mask.png"))[0], picture(9))


def test_webdataset_labels_in_json_and_a_sample_without_an_image(tmp_path):
    files = {"a.json": b'{"label": "cat"}', "a.png": png(0), "b.json": b'{"label": "dog"}'}
    data = load_dataset(tar(tmp_path / "a.tar", files))
    assert (list(data.table["label"]), data.missing) == (["cat"], ["a.tar/b"])


@pytest.mark.parametrize("kept", [100, 1024, 1100, 1600])
def test_a_cut_tar_is_refused(tmp_path, kept):
    file = tar(tmp_path / "a.tar", {"a.cls": b"0", "a.png": png(0)})
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        load_dataset(file)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"cat/1.png": png(0), "dog/1.png": png(1)}, "Unpack it"),
        ({"a.left.png": png(0), "a.right.png": png(1), "a.cls": b"0"}, "--image-column"),
        ({"a.png": png(0), "a.txt": bytes(2**20 + 1)}, "the limit"),
        ({"notes.txt": b""}, "no images"),
    ],
    ids=range(4),
)
def test_other_tars_are_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(tar(tmp_path / "a.tar", files))


def as_python_2(labels):
    """A batch in the very opcodes of the published files."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x04M\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    )
    codes = b"".join(b"K" + bytes([label]) for label in labels)
    return (
        b"\x80\x02}(U\x04data"
        + array
        + struct.pack("<I", ROWS.size)
        + ROWS.tobytes()
        + b"tbU\x06labels]("
        + codes
        + b"eu."
    )


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar_10(tmp_path, protocol):
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    for name, labels in {"data_batch_1": [0, 1, 1, 0], "data_batch_2": [1] * 4, "test_batch": [0] * 4}.items():
        batch = {b"data": ROWS, b"labels": list(np.array(labels))}
        (folder / name).write_bytes(pickle.dumps(batch, protocol) if protocol else as_python_2(labels))
    (folder / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"plane", b"car"]}))
    data = load_dataset(tmp_path)
    assert list(data.table["label"]) == ["plane", "car", "car", "plane", *["car"] * 4, *["plane"] * 4]
    assert list(data.table["split"]) == ["train"] * 8 + ["test"] * 4
    assert np.array_equal(opened(data)[8:], PIXELS)
    (folder / "data_batch_1").unlink()
    with pytest.raises(InputError, match="only the batches 2"):
        load_dataset(folder)


def test_cifar_100(tmp_path):
    for name in "train", "test":
        (tmp_path / name).write_bytes(pickle.dumps({"data": ROWS, "fine_labels": [1] * 4, "coarse_labels": [0] * 4}))
    (tmp_path / "meta").write_bytes(pickle.dumps({"fine_label_names": ["a", "b"], "coarse_label_names": ["c"]}))
    assert load_dataset(tmp_path).table.loc[7, ["label", "coarse_label", "split"]].tolist() == ["b", "c", "test"]


def test_a_batch_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": Maker()}))
    with pytest.raises(InputError, match="no code from a file is run"):
        load_dataset(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content", [b"\x80\x02}r\xff\xff\xff\x7f.", b"\x80\x04B\xff\xff\xff\x7f", as_python_2([0] * 4)[:99]]
)
def test_a_batch_that_claims_more_than_it_holds_is_refused(tmp_path, content):
    (tmp_path / "test_batch").write_bytes(content)
    with pytest.raises(InputError, match="as a CIFAR batch"):
        load_dataset(tmp_path)


def medmnist(path, images, labels):
    arrays = {"images": images, "labels": labels}
    np.savez_compressed(path, **{f"{split}_{key}": arrays[key] for split in ("train", "val", "test") for key in arrays})
    return path


def test_medmnist(tmp_path):
    file = medmnist(tmp_path / "bloodmnist_64.npz", PIXELS, np.array([[0], [1], [2], [1]]))
    for data in load_dataset(file), load_dataset(tmp_path):
        assert data.table.loc[6, ["id", "label", "split"]].tolist() == ["val/2", "2", "val"]
        assert data.official
        assert np.array_equal(opened(data)[8:], PIXELS)


def test_a_matrix_of_labels_is_lists_or_one_hot(tmp_path):
    findings = medmnist(tmp_path / "chestmnist.npz", PIXELS[..., 0], np.array([[0, 0], [1, 1], [0, 1], [1, 0]]))
    assert list(load_dataset(findings).table["label"][:4]) == ["[]", "[0, 1]", "[1]", "[0]"]
    assert list(load_dataset(medmnist(tmp_path / "a.npz", PIXELS, np.eye(4))).table["label"][:4]) == list("0123")


@pytest.mark.parametrize(
    "keys", [("images", "labels"), ("X", "y"), ("arr_0", "arr_1"), ("x_train", "y_train"), ("xtrain", "ytrain")]
)
def test_other_names_of_arrays(tmp_path, keys):
    np.savez(tmp_path / "a.npz", **dict(zip(keys, [PIXELS, np.array(list("abab"))], strict=True)))
    data = load_dataset(tmp_path / "a.npz")
    assert list(data.table["label"]) == list("abab")
    assert np.array_equal(opened(data), PIXELS)


def test_one_npz_file_for_each_split(tmp_path):
    for split, labels in {"test": "bbaa", "train": "abab"}.items():
        np.savez(tmp_path / f"{split}.npz", images=PIXELS, labels=list(labels), names=np.array([None] * 4))
    table = load_dataset(tmp_path).table
    assert table.groupby("split")["label"].sum().to_dict() == {"test": "bbaa", "train": "abab"}
    np.savez(tmp_path / "train.npz", images=PIXELS, labels=np.array(list("abab"), object))
    with pytest.raises(InputError, match=r"astype\(str\)"):
        load_dataset(tmp_path)


def test_a_batch_under_any_name(tmp_path):
    batch = {"data": PIXELS.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [0, 1, 0, 1]}
    (tmp_path / "mine.pkl").write_bytes(pickle.dumps(batch))
    assert np.array_equal(opened(load_dataset(tmp_path / "mine.pkl")), PIXELS)


def test_wrong_npz_files_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "features.npz", features=np.eye(4))
    medmnist(tmp_path / "volumes.npz", np.zeros((2, 8, 8, 8), np.uint8), np.zeros(2))
    with zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"shape": (10**9, 28, 28), "descr": "u1", "fortran_order": False})
    for name, cause in {"features": "no images", "volumes": "volumes of", "claims": "claims more"}.items():
        with pytest.raises(InputError, match=cause):
            load_dataset(tmp_path / f"{name}.npz")
    monkeypatch.setattr("replens.datasets.npz.MAX_NPZ_BYTES", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        load_dataset(tmp_path / "features.npz")


@pytest.mark.parametrize(
    "cell",
    [picture, png, lambda code: {"bytes": png(code), "path": None}, lambda code: Image.open(BytesIO(png(code)))],
)
def test_a_dataframe_of_images(cell):
    frame = pd.DataFrame({"photo": [cell(code) for code in range(4)], "label": list("abab")}, index=[7, 5, 3, 1])
    data = load_dataset(frame.assign(set=["train", "train", "test", "test"]))
    assert data.table[["label", "split"]].to_numpy().tolist()[1:3] == [["b", "train"], ["a", "test"]]
    assert np.array_equal(opened(data), PIXELS)
    with pytest.raises(InputError, match="image_column="):
        load_dataset(frame.assign(other=frame["photo"]))
    assert len(load_dataset(frame.assign(other=frame["photo"]), image_column="other")) == 4
