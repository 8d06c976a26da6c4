import csv
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from replens.core.errors import InputError
from replens.datasets import load_dataset
from tests.datasets.layouts import picture, save

CLEAN = "path,label,split,patient\nimg/0.png,007,train,1\nimg/1.png,7,train,01\nimg/é.png,Na,test,crème\n"
EXPECTED = [["img/0.png", "007", "train", "1"], ["img/1.png", "7", "train", "01"], ["img/é.png", "Na", "test", "crème"]]


@pytest.fixture
def load(tmp_path):
    for code, name in enumerate("01é"):
        save(tmp_path / f"img/{name}.png", image=picture(code))

    def load(text, **options):
        (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / "m.csv", **options)

    return load


SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\"),
    "tabs": CLEAN.replace(",", "\t"),
    "old-mac": CLEAN.replace("\n", "\r"),
    "blank-rows": "\n" + CLEAN.replace("\n", "\n,,,\n  \n"),
    "case": CLEAN.replace("path,label,split", "File Name,LABEL,Split").replace("train", "Training"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing-separator": CLEAN.replace("\n", ",\n"),
    "title": "My images,,,\n,,,\n" + CLEAN,
    "two-row-header": "Image,Details,,\n" + CLEAN,
    "sep-line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comment": "# exported today, by me\n" + CLEAN.replace(",", ";"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "dot-slash": CLEAN.replace("img/", "./img/"),
    "class": CLEAN.replace("label", "Class"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_dataset(load, form):
    data = load(SAVED[form])
    assert data.table[["id", "label", "split", "patient"]].to_numpy().tolist() == EXPECTED
    assert data.images.open(2).tobytes() == picture(2).tobytes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no images"),
        ("path,label\n", "lists no images"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.partition("\n")[2], "not a header"),
        (CLEAN.replace("007", "a, b"), "Line 2 .* has 5 cells"),
        (CLEAN.replace("007", '"open'), "quotes"),
        (CLEAN.replace("test", "fold3"), "'fold3' on line 4"),
        (CLEAN.replace("test", ""), "'' on line 4"),
        (CLEAN.replace("img/1.png", ""), "no 'path' on line 3"),
        (CLEAN.replace("img/1", "./img/0"), "more than once: img/0.png"),
        (CLEAN.replace("patient", "Label"), "Two columns are called 'label'"),
        (CLEAN.replace("img/", "other/"), "None of the 3 listed images .*other/0.png"),
        ("left,right\nimg/0.png,img/1.png\n", "which column holds the image paths"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_manifest_gets_its_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_files_that_the_disk_lacks_have_no_row(load):
    data = load(CLEAN.replace("img/0", "img/gone"))
    assert (data.missing, list(data.ids)) == (["img/gone.png"], ["img/1.png", "img/é.png"])
    assert data.images.open(0).tobytes() == picture(1).tobytes()


def test_the_label_is_picked_and_nothing_is_lost(load):
    table = load(CLEAN, label="Patient").table
    assert (list(table["label"]), list(table["original_label"])) == (["1", "01", "crème"], ["007", "7", "Na"])
    assert load("id,path,site\n5,img/0.png,a\n").table.iloc[0].dropna().to_dict() == {
        "id": "img/0.png",
        "original_id": "5",
        "path": "img/0.png",
        "site": "a",
    }
    with pytest.raises(InputError, match="Did you mean 'patient'"):
        load(CLEAN, label="patent")


def test_options_say_where_the_images_are(load, tmp_path):
    assert list(load("left,right\n0.png,1.png\n", root="img", image_column="right").ids) == ["1.png"]
    assert list(load(f"path\n{tmp_path}/img/0.png\n").ids) == ["img/0.png"]


def test_a_frame_and_its_parquet_file_agree(load, tmp_path):
    frame = pd.DataFrame({"image": ["img/0.png", "img/1.png"], "label": [3, np.nan], "dose": [0.5, 2.25]}, [7, 7])
    frame.to_parquet(tmp_path / "m.parquet", index=False)
    for data in load_dataset(frame, root=tmp_path), load_dataset(tmp_path / "m.parquet"):
        assert data.table[["label", "dose"]].fillna("-").to_numpy().tolist() == [["3", "0.5"], ["-", "2.25"]]
    assert list(frame.columns) == ["image", "label", "dose"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('a0 ,;"\n=é|\t', min_size=1).filter(str.strip), min_size=2, max_size=2), st.sampled_from(",;\t")
)
def test_any_label_survives_a_csv_writer(load, tmp_path, labels, separator):
    with (tmp_path / "w.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "label"), *zip(["img/0.png", "img/1.png"], labels)])  # noqa: B905
    assert list(load_dataset(tmp_path / "w.csv").table["label"]) == [label.strip() for label in labels]
