import gc
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from replens.core.errors import InputError, UnreadableImageError
from replens.core.files import cache_dir
from replens.core.hashing import digest
from replens.datasets import load_dataset
from replens.datasets.images import ImageChangedError
from replens.datasets.parquet import ParquetImages
from tests.datasets.layouts import picture, save


def png(code):
    file = BytesIO()
    picture(code).save(file, "PNG")
    return file.getvalue()


def write(path, images, names=None, features=None, **columns):
    table = pa.table({"image": [{"bytes": image, "path": "x.png"} for image in images], **columns})
    features = features or {name: {"names": classes, "_type": "ClassLabel"} for name, classes in (names or {}).items()}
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
    again = load_dataset(file)
    with monkeypatch.context() as patch:
        patch.setattr(ParquetImages, "_stream", None)
        assert again.digests.tolist() == [digest(png(0)), digest(png(1))]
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


def test_a_sole_class_label_wins(tmp_path):
    file = write(tmp_path / "a.parquet", [png(0), png(1)], {"kind": ["NA", "b"]}, kind=[0, 1], category=["x", "y"])
    data = load_dataset(file)
    assert (list(data.table["label"]), data.label_source) == (["NA", "b"], "the column 'kind'")


@pytest.mark.parametrize("wrap", [lambda item: [item], lambda item: {"feature": item, "_type": "Sequence"}])
def test_lists_and_floats_survive(tmp_path, wrap):
    features = {"tags": wrap({"names": ["rust", "miner"], "_type": "ClassLabel"})}
    file = write(tmp_path / "a.parquet", [png(0)] * 3, None, features, tags=[[0, 1], [], None], mass=[0.1, 2.0, None])
    table = load_dataset(file).table
    assert [json.loads(cell) for cell in table["label"][:2]] == [["rust", "miner"], []]
    assert table["mass"][:2].astype(float).tolist() == [0.1, 2.0]
    assert table.loc[2, ["label", "mass"]].isna().all()


@pytest.mark.parametrize("pattern", ["{}-00000-of-00001.parquet", "{}/0000.parquet", "{}_0.parquet", "{}.parquet"])
@pytest.mark.parametrize("other", ["test_ood", "hard-test", "test2"])
def test_a_second_test_split_is_never_merged(tmp_path, pattern, other):
    for code, name in enumerate(["train", "test", other]):
        write(tmp_path / pattern.format(name), [png(code)], label=["a"])
    data = load_dataset(tmp_path)
    assert dict(zip(data.table["split"], data.digests, strict=True)) == {
        "train": digest(png(0)),
        "test": digest(png(1)),
    }
    assert len(data) == 2
    assert other in data.notes[0]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train-00000-of-00003"], "only 1 of 3"),
        (["train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"], "stale"),
        (["train-00000-of-00001-aaaa", "train-00000-of-00001-bbbb"], "stale"),
        (["train/0000", "train/0002"], "only 2 of 3"),
        (["train", "test_a", "test_b"], "never merged"),
    ],
)
def test_missing_and_stale_shards_are_refused(tmp_path, names, cause):
    for name in names:
        write(tmp_path / f"{name}.parquet", [png(0)])
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_300_shards_under_256_open_files(tmp_path):
    image = png(0)
    for number in range(300):
        write(tmp_path / f"train-{number:05}-of-00300.parquet", [image])
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256));"
        "from replens.datasets import load_dataset; data = load_dataset(sys.argv[1]);"
        "print(len([data.images.open(row) for row in range(len(data.digests))]))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "300\n"


@pytest.mark.parametrize("first", [None, png(0)], ids=["all", "some"])
@pytest.mark.parametrize("given", ["", "a.parquet"])
def test_images_given_by_path_alone(tmp_path, first, given):
    cells = [{"bytes": first if code == 0 else None, "path": f"pictures/{code}.png"} for code in range(3)]
    for code in range(3 if first else 20):
        save(tmp_path / f"pictures/{code}.png", image=picture(code))
    pq.write_table(pa.table({"image": cells, "label": ["a", "b", "a"]}), tmp_path / "a.parquet")
    data = load_dataset(tmp_path / given)
    assert list(data.table["label"]) == ["a", "b", "a"]
    assert [data.images.open(row).tobytes() for row in range(3)] == [picture(code).tobytes() for code in range(3)]


def test_fixed_size_binary_is_an_image_or_an_id(tmp_path):
    columns = {"uuid": pa.array([b"\xff\x00"], pa.binary(2)), "photo": pa.array([png(1)], pa.binary(len(png(1))))}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    data = load_dataset(tmp_path)
    assert (data.table["uuid"][0], data.images.open(0).tobytes()) == ("ff00", picture(1).tobytes())


@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_file_that_changes_after_loading_is_not_decoded(tmp_path, is_keyed):
    data = load_dataset(write(tmp_path / "a.parquet", [png(0)]))
    assert not is_keyed or data.digests[0] == digest(png(0))
    write(tmp_path / "a.parquet", [png(1), png(2)])
    with pytest.raises(ImageChangedError, match=r"a\.parquet changed"):
        data.images.open(0)


def test_copies_share_one_scratch_file_which_goes_with_the_dataset(tmp_path):
    before = set(cache_dir().rglob("*.images"))
    data = load_dataset(write(tmp_path / "a.parquet", [png(0)]))
    for _ in range(2):
        pickle.loads(pickle.dumps(data.images)).open(0)
    assert len(set(cache_dir().rglob("*.images")) - before) == 1
    del data
    gc.collect()
    assert set(cache_dir().rglob("*.images")) <= before
