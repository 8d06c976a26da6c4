"""Every image that is given gets its row, whatever form it has and whatever lies beside it."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from replens import InputError, load_exported
from replens.cli import app
from replens.store import version_of


@pytest.fixture(scope="module")
def truth(model, photos):
    return model.predict(photos).set_index("id")


def chances(table):
    return table.filter(like="probability_").to_numpy()


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_every_form_of_one_image_gives_one_answer(model, photos, truth):
    path = photos / "a" / "3.png"
    pixels = np.array(Image.open(path).convert("RGB"))
    forms = [path, str(path), Image.open(path), path.read_bytes(), pixels, pixels[None], pixels / 255]
    forms += [torch.from_numpy(pixels).permute(2, 0, 1), ([pixels], ["x"]), iter([path]), pd.Series([path], [7])]
    forms += [pd.DataFrame({"path": [str(path)]}), pd.DataFrame({"image": [Image.open(path)], "split": ["later"]})]
    for form in forms:
        np.testing.assert_allclose(chances(model.predict(form)), chances(truth.loc[["a/3.png"]]), atol=1e-4)
    assert list(pickle.loads(pickle.dumps(model)).predict(path)["id"]) == [str(path)]


@given(st.lists(st.tuples(st.integers(0, 35), st.sampled_from(["path", "pillow", "missing"])), max_size=8))
def test_a_list_keeps_its_order_its_repeats_and_its_failures(model, photos, truth, items):
    items = [*items, (0, "path")]
    forms = {"path": str, "pillow": Image.open, "missing": lambda path: path.with_stem("gone")}
    found = model.predict([forms[form](photos / truth.index[row]) for row, form in items])
    missing = np.array([form == "missing" for _, form in items])
    assert list(found["error"].notna()) == list(found["prediction"].isna()) == list(missing)
    np.testing.assert_allclose(chances(found)[~missing], chances(truth)[[row for row, _ in items]][~missing], atol=1e-4)


def test_labels_splits_and_groups_neither_refuse_nor_drop_an_image(model, photos, tmp_path):
    names = ["train/a/1.png", "test_a/1.png", "test_b/b/1.png", "loose.png"]
    for name in names:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / "a" / "1.png", tmp_path / "data" / name)
    columns = {"split": ["train", "soon", None, "test"], "patient_id": ["p", None, None, "p"], "label": "?"}
    pd.DataFrame({"path": names, **columns}).to_csv(tmp_path / "data" / "labels.csv", index=False)
    assert list(model.predict(tmp_path / "data")["id"]) == sorted(names)
    assert list(model.predict(tmp_path / "data" / "labels.csv")["id"]) == names

    (tmp_path / "shards").mkdir()
    shard = pd.DataFrame({"image": 4 * [(photos / "a" / "1.png").read_bytes()], **columns})
    for name in ("train", "test", "test_ood"):
        shard.to_parquet(tmp_path / "shards" / f"{name}.parquet")
    assert len(model.predict(tmp_path / "shards" / "test.parquet")) == 4
    assert model.predict(tmp_path / "shards")["id"].nunique() == 12


def test_an_image_unlike_those_of_training_is_flagged(model, truth):
    noise = np.kron(np.random.default_rng(0).integers(0, 2, (8, 8, 3)), np.full((4, 4, 1), 255)).astype(np.uint8)
    assert model.predict(noise)["unfamiliar"].all() and not truth["unfamiliar"].any()


def test_a_scale_is_never_guessed_from_the_images_to_predict(model, photos, truth):
    deep = np.array(Image.open(photos / "a" / "3.png").convert("RGB")).astype(np.uint16) * 16
    with pytest.raises(InputError, match="intensity="):
        model.predict(deep)
    for found in (model.predict(deep, intensity=[0, 4095]), model.predict(deep * 16)):
        np.testing.assert_allclose(chances(found), chances(truth.loc[["a/3.png"]]), atol=1e-4)


def test_an_image_that_lacks_a_band_fails_alone(model, photos, truth, tmp_path):
    path = photos / "a" / "3.png"
    pixels = np.array(Image.open(path))
    found = model.predict([np.dstack([pixels[..., :2], pixels]), path], bands=[3, 4, 5])
    np.testing.assert_allclose(chances(found[:1]), chances(truth.loc[["a/3.png"]]), atol=1e-4)
    assert "no band 5" in found["error"][1]
    assert model.predict(shutil.copy(path, tmp_path / "IM0001"))["prediction"][0] == "a"


def test_nothing_to_answer_is_an_error(model, tmp_path):
    for images in ([], tmp_path, tmp_path / "gone", tmp_path / "gone.jpg", np.zeros((3, 9, 9), np.uint8), 5):
        with pytest.raises(InputError):
            model.predict(images)


def test_the_commands_stream_a_safe_csv_and_name_what_cannot_be_read(results, photos, truth, tmp_path, monkeypatch):
    monkeypatch.setattr("replens.serving.exported._ROWS_AT_ONCE", 1)
    monkeypatch.setattr("replens.extraction.forward._CHUNK_PIXELS", 5 * 32 * 32)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "new")
    for name in ("new/a/0-empty.jpg", "new/raw.dng", "notes.txt"):
        (tmp_path / name).touch()
    assert "Expected on new images" in invoke("export", results.folder, "--out", "model").output
    run = invoke("predict", "model", "new", "notes.txt", "new/a/3.png", "--out", "labels.csv")
    assert "37 predictions" in run.output and "0-empty.jpg" in run.output
    table = pd.read_csv("labels.csv", dtype={"prediction": str})
    assert list(table["id"][table["error"].notna()]) == ["new/a/0-empty.jpg", "notes.txt", "new/raw.dng"]
    table = table[table["error"].isna()]
    assert list(table["id"]) == [*("new/" + truth.index), "new/a/3.png"]
    assert list(table["prediction"][:-1]) == list(truth["prediction"].replace("=b", "'=b"))
    np.testing.assert_allclose(chances(table)[:-1], chances(truth), atol=1e-4)


def test_only_unedited_predictions_are_replaced(exported, photos, tmp_path, monkeypatch):
    out = tmp_path / "labels.csv"
    out.write_text("id,label\n1,a\n")
    with pytest.raises(InputError, match="your own file"):
        invoke("predict", exported, photos, "--out", out)
    assert out.read_text() == "id,label\n1,a\n"
    out.unlink()
    for images in (photos, photos / "a"):
        invoke("predict", exported, images, "--out", out)
        monkeypatch.setattr("replens.store.kinds.code_fingerprint", lambda part: "after an upgrade")
        monkeypatch.setattr("replens.store.entries.version_of", version_of.__wrapped__)
    assert list(tmp_path.iterdir()) == [out] and len(pd.read_csv(out)) == 12
    edited = out.read_bytes() + b"mine\n"
    out.write_bytes(edited)
    invoke("predict", exported, photos, "--out", out)
    assert (tmp_path / "labels.edited.csv").read_bytes() == edited and len(pd.read_csv(out)) == 36


@pytest.mark.slow
def test_predicting_does_not_wait_for_scikit_learn(exported, photos):
    script = "import sys, replens; replens.load_exported(sys.argv[1]).predict(sys.argv[2]); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script, exported, photos], capture_output=True, text=True, check=True)
    assert "torch" in run.stdout.split() and "sklearn" not in run.stdout.split()


def test_a_device_gives_the_answers_of_the_cpu(accelerator, results, photos, truth, tmp_path):
    folder = results.export(tmp_path / "model", device=accelerator)
    found = load_exported(folder, device=accelerator).predict(photos)
    assert list(found["prediction"]) == list(truth["prediction"])
    np.testing.assert_allclose(chances(found), chances(truth), atol=1e-2)
