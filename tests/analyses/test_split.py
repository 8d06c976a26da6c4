import shutil

import numpy as np
import pytest
from PIL import Image

import replens
from tests import tiny
from tests.datasets.layouts import save


@pytest.mark.parametrize(
    ("splits", "train", "test"),
    [(("train", "val"), {"train"}, {"val"}), (("train", "val", "test"), {"train", "val"}, {"test"})],
)
def test_val_tests_only_when_there_is_no_test(tmp_path, splits, train, test):
    for name in splits:
        tiny.photos(tmp_path / name, per_class=3)
    results = replens.compare(tmp_path, [tiny.model()], analyses=["transfer"])
    assert set(results.predictions["id"].str.partition("/")[0]) == test
    assert tiny.value(results, "train_images") == 9 * len(train)


@pytest.fixture
def split_folder(tmp_path):
    for name in ("train", "test"):
        tiny.photos(tmp_path / "data" / name, per_class=4)
    return tmp_path / "data"


def test_copies_of_training_images_are_listed_and_not_scored(split_folder):
    shutil.copy(split_folder / "train/a/0.png", split_folder / "test/a/renamed.png")
    Image.open(split_folder / "train/b/1.png").save(split_folder / "test/c/resaved.bmp")
    results = replens.compare(split_folder, [tiny.model()])
    copies = {"test/a/renamed.png": "copy of train/a/0.png", "test/c/resaved.bmp": "copy of train/b/1.png"}
    assert dict(tiny.rows(results, "test_copies_of_train_listed")[["slice", "other"]].to_numpy()) == copies
    assert not set(copies) & set(results.predictions["id"])
    assert tiny.rows(results, "linear_top1")["n"].item() == 12
    assert set(tiny.rows(results, "label_conflicts_listed")["slice"]) == {"train/b/1.png", "test/c/resaved.bmp"}


def test_an_official_split_stays_whole(split_folder):
    shutil.copy(split_folder / "train/a/0.png", split_folder / "test/a/renamed.png")
    data = replens.load_dataset(split_folder)
    data.official = True
    results = replens.compare(data, [tiny.model()])
    assert (tiny.rows(results, "linear_top1")["n"].item(), tiny.value(results, "test_copies_of_train")) == (13, 1)


def test_nothing_left_to_test_is_an_error(split_folder):
    shutil.rmtree(split_folder / "test")
    shutil.copytree(split_folder / "train", split_folder / "test")
    with pytest.raises(replens.InputError, match="Every test image is a copy"):
        replens.compare(split_folder, [tiny.model()])


def test_test_images_of_a_training_group_are_left_out_and_listed():
    data = tiny.labelled([0, 1] * 4, test=np.arange(8) > 4, patient=list("aabbccdd"))
    results = replens.compare(data, [tiny.model()])
    assert set(results.predictions["id"]) == set(data.ids[6:])
    assert results.findings.query("finding == 'leak'")[["id", "other"]].values.tolist() == [[data.ids[5], data.ids[4]]]


def test_the_group_of_a_leaked_copy_is_left_out_with_it():
    pixels = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), dtype=np.uint8)
    pixels[8] = pixels[0]
    data = replens.load_dataset((pixels, {"label": [0, 1] * 6, "patient": np.arange(12) // 2}))
    data.table["split"] = np.where(np.arange(12) >= 8, "test", "train")
    results = replens.compare(data, [tiny.model()], analyses=["transfer"])
    assert set(results.predictions["id"]) == set(data.ids[10:])


def test_classes_meet_by_name(split_folder):
    shutil.rmtree(split_folder / "test/a")
    save(split_folder / "test/only here/0.png", 4)
    results = replens.compare(split_folder, [tiny.model()], analyses=["transfer"])
    assert tiny.value(results, "linear_top1") == pytest.approx(8 / 9)
    assert tiny.rows(results, "test_only_classes_listed")["slice"].tolist() == ["only here"]
    assert tiny.rows(results, "train_only_classes_listed")["slice"].tolist() == ["a"]


def test_crops_of_one_source_do_not_leak():
    sources = np.repeat(np.arange(6), 10)
    data = tiny.labelled(sources % 2, source=sources)
    models = {
        "memoriser": tiny.stored(data, tiny.clouds(sources, 30, columns=200)),
        "noise": tiny.stored(data, tiny.clouds(sources, 0, 1, 200)),
    }
    assert tiny.value(replens.compare(data, models, group=""), "knn_top1", model="memoriser") == 1
    results = replens.compare(data, models, group="source")
    assert tiny.value(results, "knn_top1", model="memoriser") < 0.7
    assert (results.predictions.groupby(["group", "repeat"])["fold"].nunique() == 1).all()
    assert results.verdict["data"]["winner"] is None
    assert "too few groups" in results.verdict["data"]["sentence"]


def test_gtsrb_goes_by_sign(shared):
    data = replens.load_dataset(shared / "gtsrb/train-00000-of-00001.parquet")
    pixels = {
        "pixels": tiny.stored(data, [np.ravel(data.images.open(row).resize((12, 12))) for row in range(len(data))])
    }
    options = {"analyses": {"transfer": {"probes": ["knn"]}}}
    by_image, by_sign = (replens.compare(data, pixels, group=group, **options) for group in ("", "sign"))
    assert tiny.value(by_image, "knn_top1") > tiny.value(by_sign, "knn_top1") + 0.25


def test_tiny_data_runs_and_says_what_was_adjusted(tmp_path):
    tiny.photos(tmp_path / "train", ("a", "b"), 4)
    tiny.photos(tmp_path / "test", ("a", "b", "c"), 1)
    models = [tiny.model("x"), tiny.model("y", 1)]
    results = replens.compare(tmp_path, models, probes={"knn": {"k": 200}}, analyses="all", image_size=32)
    assert not results.failures
    assert any("reduced from 200 to 8" in note for note in tiny.section(results, "transfer").notes)
    assert tiny.rows(results, "cka", analysis="similarity")["note"].item()


def test_a_class_of_one_image_is_reported(tmp_path):
    save(tiny.photos(tmp_path) / "lonely/0.png", 4)
    results = replens.compare(tmp_path, [tiny.model()])
    assert tiny.rows(results, "single_image_classes_listed")["slice"].tolist() == ["lonely"]
    assert tiny.rows(results, "linear_top1")["n"].item() == 31


def test_a_folder_without_labels_gets_the_measures_that_need_none(tmp_path):
    results = replens.compare(tiny.photos(tmp_path, ("",), 12), [tiny.model("x"), tiny.model("y", 1)], analyses="all")
    computed = set(results.table.dropna(subset="value")["metric"])
    assert {"uniformity", "rankme", "cka", "neighbor_overlap", "cosine"} <= computed
    assert not {"linear_top1", "tolerance"} & computed and not results.failures
    assert results.verdict[tmp_path.name]["winner"] is None
