import os
import subprocess
import sys

import pytest

from replens.core import hashing
from replens.core.errors import InputError
from replens.datasets import load_dataset
from replens.store import digests as keys
from tests.datasets.layouts import picture, save


def read(root, *names):
    for name in names:
        save(root / name)
    table = load_dataset(root).table.fillna("-")
    return {row.id: (row.label, row.split) for row in table.itertuples()}


def test_real_photos(shared):
    data = load_dataset(shared / "photos")
    assert (data.name, data.layout, data.source, data.official) == ("photos", "folder", str(shared / "photos"), False)
    assert list(data.ids) == sorted(f"{file.parent.name}/{file.name}" for file in (shared / "photos").glob("*/*"))
    assert data.table["label"].nunique() == 5
    assert data.table["split"].isna().all()


def test_litter_is_never_a_class(tmp_path):
    for name in "Thumbs.db", "LICENSE.txt", "cat/._a.jpg", "cat/.DS_Store", "notes/readme.md":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("litter")
    found = read(tmp_path, "cat/a.jpg", "dog/b.JPG", ".ipynb_checkpoints/a.jpg", "__MACOSX/cat/a.jpg", "cat/.old/a.jpg")
    assert found == {"cat/a.jpg": ("cat", "-"), "dog/b.JPG": ("dog", "-")}


def test_names_stay_as_typed(tmp_path):
    classes = ["007", "1", "10", "2", "7", "<script>", "NA", "a b", "crème", "nan"]
    assert [label for label, _ in read(tmp_path, *(f"{name}/x.png" for name in classes)).values()] == classes


@pytest.mark.parametrize(
    "expected",
    [
        {"Train/cat/day 1/a.png": ("cat", "train"), "Train/dog/a.png": ("dog", "train")}
        | {"Validation/dog/a.png": ("dog", "val"), "Validation/fox/a.png": ("fox", "val")},
        {"train/cat/a.png": ("cat", "train"), "train/dog/a.png": ("dog", "train"), "test/a.png": ("-", "test")},
        {"a.png": ("-", "-"), "b.png": ("-", "-")},
        {"bus/a.png": ("bus", "-"), "train/a.png": ("train", "-"), "test_tube/a.png": ("test_tube", "-")},
        {"valid/a.png": ("valid", "-"), "invalid/a.png": ("invalid", "-")},
        {"train/cat/a.png": ("cat", "-"), "train/dog/a.png": ("dog", "-")},
        {"zip/photos/cat/a.png": ("cat", "-"), "zip/photos/dog/a.png": ("dog", "-")},
        {"seg_train/seg_train/sea/a.png": ("sea", "train"), "seg_test/seg_test/sea/a.png": ("sea", "test")},
        {"train/cat/a.png": ("cat", "train"), "train/dog/a.png": ("dog", "train")}
        | {"test/cat/x/a.png": ("cat", "test"), "test/cat/y/a.png": ("cat", "test")},
        {"train/cre\u0300me/a.png": ("crème", "train"), "test/crème/a.png": ("crème", "test")},
    ],
    ids=["spelt", "kaggle", "flat", "vehicles", "valid", "only-train", "wrapped", "doubled", "one-class", "accents"],
)
def test_labels_and_splits(tmp_path, expected):
    assert read(tmp_path, *expected) == expected


def test_what_is_in_no_split_is_reported(tmp_path):
    assert len(read(tmp_path, "train/cat/a.png", "test/cat/a.png", "extra/a.png", "preview.png")) == 2
    assert "extra/, preview.png" in load_dataset(tmp_path).notes[0]


def test_a_lone_training_split_is_not_taken_for_a_class(tmp_path):
    with pytest.raises(InputError, match="read as one class"):
        read(tmp_path, "train/cat/a.png", "train/dog/a.png", "unlabelled/a.png")
    assert read(tmp_path, "bus/a.png", "car/a.png")["train/cat/a.png"] == ("train", "-")


def test_content_decides_the_format(tmp_path):
    picture(0).save(tmp_path / "a.jpeg", "PNG")
    assert load_dataset(tmp_path).images.open(0).tobytes() == picture(0).tobytes()


def test_links_are_followed_once_and_broken_ones_listed(tmp_path):
    save(tmp_path / "elsewhere/a.png")
    save(tmp_path / "data/cat/a.png")
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/cat/gone.png").symlink_to(tmp_path / "nowhere")
    data = load_dataset(tmp_path / "data")
    assert (list(data.ids), data.missing) == (["cat/a.png", "dog/a.png"], ["cat/gone.png"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_text(tmp_path):
    save(tmp_path / os.fsdecode(b"caf\xe9/\xff.png"), image=picture(0))
    data = load_dataset(tmp_path)
    assert list(data.ids) == [r"caf\xe9/\xff.png"]
    assert data.images.open(0).tobytes() == picture(0).tobytes()
    assert len(data.digests) == 1


def test_digests_follow_content_and_unchanged_files_are_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(keys.time, "time_ns", lambda: 0)  # no file is too new to remember
    files = [save(tmp_path / name) for name in ("a/1.png", "a/2.png", "b/3.png")]
    assert load_dataset(tmp_path).digests.tolist() == [hashing.digest(file.read_bytes()) for file in files]
    opened, read_all = [], keys._read_all
    monkeypatch.setattr(keys, "_read_all", lambda paths: opened.extend(paths) or read_all(paths))
    files[1].write_bytes(files[0].read_bytes())
    digests = load_dataset(tmp_path).digests
    assert (opened, digests[0]) == ([str(files[1])], digests[1])


def test_an_empty_folder_says_what_was_expected(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        load_dataset(tmp_path)


def test_a_class_folder_needs_no_heavy_import(tmp_path):
    save(tmp_path / "cat/a.png")
    code = (
        "import sys; from replens.datasets import load_dataset; data = load_dataset(sys.argv[1]);"
        "data.images.open(0), data.digests; print({'torch', 'sklearn', 'scipy', 'cv2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "set()"
