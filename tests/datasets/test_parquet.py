import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from replens.core.errors import InputError, UnreadableImageError
from replens.core.hashing import digest
from replens.datasets import load_dataset
from replens.datasets.parquet import ParquetImages
from tests.datasets.layouts import picture, save


def png(code):
    file = BytesIO()
    picture(code).save(file, "PNG")
    return file.getvalue()


def write(path, images, names=None, **columns):
    table = pa.table({"image": [{"bytes": image, "path": "x.png"} for image in images], **columns})
    features = {name: {"names": classes, "_type": "ClassLabel"} for name, classes in (names or {}).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=2)
    return path


def test_cifar_matches_its_files(shared):
    data = load_dataset(shared / "cifar10")
    assert data.table["split"].value_counts().to_dict() == {"train": 20_000, "test": 3_000}
    raw = pq.read_table(shared / "cifar10/train-00000-of-00001.parquet")["img"]
    rows = data.table.reset_index().set_index("id")
    for number in np.random.default_rng(0).integers(20_000, size=20):
        row, stored = rows.loc[f"train/{number}"], raw[number].as_py()
        assert stored["path"].startswith(row["label"])
        assert data.images.open(row["index"]).tobytes() == Image.open(BytesIO(stored["bytes"])).tobytes()
        assert data.digests[row["index"]] == digest(stored["bytes"])


def test_gtsrb_keeps_its_columns(shared):
    table = load_dataset(shared / "gtsrb").table.set_index("id")
    assert table.loc["train/0"].to_dict() == {"label": "38", "split": "train", "sign": "38_3"}


def test_shards_splits_and_class_names(tmp_path):
    names = {"kind": ["crane", "cat", "crane"]}
    write(tmp_path / "data/train-00000-of-00002.parquet", [png(0), png(1), png(2)], names, kind=[0, 1, 2])
    write(tmp_path / "data/train-00001-of-00002.parquet", [png(3)], names, kind=[1])
    write(tmp_path / "data/validation-00000-of-00001.parquet", [png(4)], names, kind=[-1])
    save(tmp_path / "preview.png")
    data = load_dataset(tmp_path)
    assert list(data.ids) == ["train/0", "train/1", "train/2", "train/3", "val/0"]
    assert list(data.table["label"].fillna("-")) == ["crane (0)", "cat", "crane (2)", "cat", "-"]
    with ThreadPoolExecutor(4) as pool:
        assert [image.tobytes() for image in pool.map(data.images.open, range(5))] == [
            picture(code).tobytes() for code in range(5)
        ]
    assert pickle.loads(pickle.dumps(data)).images.open(3).tobytes() == picture(3).tobytes()


def test_one_file_is_unsplit_unless_it_has_a_split_column(tmp_path):
    assert load_dataset(write(tmp_path / "train.parquet", [png(0)], label=[0])).table["split"].isna().all()
    file = write(tmp_path / "all.parquet", [png(0), png(1)], split=["Train", "test"], boxes=[[1], [2]])
    assert list(load_dataset(file).table["split"]) == ["train", "test"]


def test_manifests_keep_the_split_in_their_names(tmp_path):
    for split in "train", "test":
        save(tmp_path / f"{split}.png")
        pq.write_table(pa.table({"path": [f"{split}.png"], "label": ["a"]}), tmp_path / f"{split}.parquet")
    table = load_dataset(f"parquet:{tmp_path}").table
    assert dict(zip(table["id"], table["split"], strict=True)) == {"train.png": "train", "test.png": "test"}


def test_plain_binary_columns_work(tmp_path):
    pq.write_table(pa.table({"mask": [png(0)], "img": [png(1)]}), tmp_path / "a.parquet")
    assert load_dataset(tmp_path).images.open(0).tobytes() == picture(1).tobytes()
    assert load_dataset(tmp_path, image_column="mask").images.open(0).tobytes() == picture(0).tobytes()


def test_digests_are_remembered_until_the_file_changes(tmp_path, monkeypatch):
    file = write(tmp_path / "a.parquet", [png(0), png(1)])
    assert load_dataset(file).digests.tolist() == [digest(png(0)), digest(png(1))]
    with monkeypatch.context() as patch:
        patch.delattr(ParquetImages, "_stream")
        assert load_dataset(file).digests.tolist() == [digest(png(0)), digest(png(1))]
    assert load_dataset(write(file, [png(0), png(2)])).digests.tolist() == [digest(png(0)), digest(png(2))]


def test_a_missing_image_names_its_row(tmp_path):
    with pytest.raises(UnreadableImageError, match=r"row 1 of .*a\.parquet"):
        load_dataset(write(tmp_path / "a.parquet", [png(0), None])).images.open(1)


def test_two_configurations_are_not_merged(tmp_path):
    write(tmp_path / "small/train/0000.parquet", [png(0)])
    write(tmp_path / "large/train/0000.parquet", [png(0)])
    with pytest.raises(InputError, match="several Parquet datasets"):
        load_dataset(tmp_path)


def test_results_saved_in_a_class_folder_do_not_change_it(tmp_path):
    save(tmp_path / "cat/a.png")
    pq.write_table(pa.table({"value": [1.0]}), tmp_path / "results.parquet")
    assert load_dataset(tmp_path).layout == "folder"


@pytest.mark.parametrize("name", ["", "train.parquet"])
def test_a_file_that_was_never_fetched_is_named(tmp_path, name):
    (tmp_path / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=r"train\.parquet is not a whole Parquet file"):
        load_dataset(tmp_path / name)
