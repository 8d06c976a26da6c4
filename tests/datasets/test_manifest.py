import csv
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from replens.core.errors import InputError
from replens.datasets import load_dataset, load_images
from tests.datasets.layouts import picture, save, write_lines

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
        (CLEAN.replace("007", "a, b"), "Line 2 .* has 5 cells"),
        (CLEAN.replace("007", '"open'), "quotes"),
        (CLEAN.replace("test", "fold3"), "'fold3' on line 4"),
        (CLEAN.replace("test", ""), "'' on line 4"),
        (CLEAN.replace("img/1.png", ""), "no 'path' on line 3"),
        (CLEAN.replace("img/1", "./img/0"), "more than once: img/0.png"),
        (CLEAN.replace("patient", "Label"), "Two columns are called 'label'"),
        (CLEAN.replace(".png", "x.png"), "None of the 3 listed images .*img/0x.png.*--root"),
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
def test_any_cell_survives_a_csv_writer(load, tmp_path, labels, separator):
    with (tmp_path / "w.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "note"), *zip(["img/0.png", "img/1.png"], labels)])  # noqa: B905
    assert list(load_dataset(tmp_path / "w.csv").table["note"]) == [label.strip() for label in labels]


def test_the_working_folder_is_not_needed(tmp_path):
    save(tmp_path / "study/far/a.png")
    save(tmp_path / "study/near/a.png", image=picture(1))
    (tmp_path / "study/m.csv").write_text("path\na.png\n")
    data = load_dataset("m.csv", base=tmp_path / "study", root="far")
    assert data.images.root == tmp_path / "study/far"
    with pytest.raises(InputError, match=r"could be any of far/a.png, near/a.png.*--root \(root=\)"):
        load_dataset("m.csv", base=tmp_path / "study")


@pytest.mark.parametrize(
    "spelling",
    [
        *("{0}/{1}.png", "img/{0}/{1}", "{0}/{1}.jpg", "IMG/{0}/{1}.PNG", "data/img/{0}/{1}.png"),
        *("/home/ann/old/{0}/{1}.png", "C:\\Users\\Ann\\img\\{0}\\{1}.png", "../img/{0}/{1}.png", "{1}.png", "{1}"),
    ],
)
def test_files_are_found_by_a_tail_of_their_path_or_by_their_row(tmp_path, spelling):
    images = [("cat", "1"), ("cat", "2"), ("dog", "1")]
    for folder, name in images:
        save(tmp_path / f"data/img/{folder}/{name}.png")
    rows = "".join(f"{spelling.format(*image)},{image[0]}\n" for image in images)
    (tmp_path / "data/m.csv").write_text(f"picture,label\n{rows}")
    assert list(load_dataset(tmp_path / "data/m.csv").ids) == ["img/cat/1.png", "img/cat/2.png", "img/dog/1.png"]


@pytest.mark.parametrize("gone", ["/old/fox/0.png", "/old/img/5.png", "img/00.png", "gone/img/0.png"])
def test_a_missing_file_borrows_no_other(load, gone):
    data = load(f"path,label\nimg/0.png,a\n{gone},b\n")
    assert (list(data.table["label"]), data.missing) == (["a"], [gone])


def test_one_missing_id_among_many(tmp_path):
    for number in range(12):
        save(tmp_path / f"img/{number}.png")
    write_lines(tmp_path / "m.csv", ["id,label", *(f"{number},c{number}" for number in range(12, -1, -1))])
    data = load_dataset(tmp_path / "m.csv")
    assert data.missing == ["12"]
    assert data.table[["id", "label"]].to_numpy().tolist() == [[f"img/{n}.png", f"c{n}"] for n in range(11, -1, -1)]


@pytest.mark.parametrize("header", ["image_id,mask_path", "scan,segmentation", "image_id,outline"])
def test_ids_name_the_images_and_masks_do_not(load, tmp_path, header):
    for name in "01":
        save(tmp_path / f"drawn/{name}.png", image=Image.new("L", (32, 32)))
    assert list(load(f"{header},label\n0,drawn/0.png,1\n1,drawn/1.png,1\n").ids) == ["img/0.png", "img/1.png"]


def test_a_table_in_a_folder_of_its_own_finds_the_images_beside_it(tmp_path):
    save(tmp_path / "jpg/a.png")
    write_lines(tmp_path / "meta/list.txt", ["a 3"])
    assert load_dataset(tmp_path / "meta/list.txt").table[["id", "label"]].to_numpy().tolist() == [["jpg/a.png", "3"]]


def test_split_folders_split_a_table_that_has_no_split(tmp_path):
    save(tmp_path / "TrainImages/a.png")
    save(tmp_path / "TestImages/b.png")
    write_lines(tmp_path / "m.csv", ["id,label", "a,x", "b,x"])
    assert list(load_dataset(tmp_path / "m.csv").table["split"]) == ["train", "test"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "img/0.png,a\nimg/1.png,b c\n"),
        ("m.txt", "img/0.png a\nimg/1.png  b c\n"),
        ("m.txt", "path label\nimg/0.png a\nimg/1.png b c\n"),
        ("m.lst", "0\ta\timg/0.png\n1\tb c\timg/1.png\n"),
        ("m.csv", "path,label\nimg/0.png,a\npath,label\nimg/1.png,b c\nimg/0.png,a\n"),
        ("m.jsonl", '{"file_name": "img/0.png", "label": "a"}\n\n{"file_name": "img/1.png", "label": "b c"}\n'),
        ("m.json", '{"0.png": "a", "1.png": "b c"}'),
        ("m.json", '[{"id": 0, "class": "a"}, {"id": 1, "class": "b c"}]'),
    ],
)
def test_lists_and_json(load, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    table = load_dataset(tmp_path / name).table
    assert table[["id", "label"]].to_numpy().tolist() == [["img/0.png", "a"], ["img/1.png", "b c"]]


def test_a_workbook(load, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    for split, rows in {
        "Train": [["img/0.png", "007", 1.5], ["img/1.png", 7, "#N/A"]],
        "Test": [["é", 7.0, 2]],
    }.items():
        sheet = book.create_sheet(split)
        for row in [["My images"], [], ["File", "Label", "dose"], *rows]:
            sheet.append(row)
    book.save(tmp_path / "m.xlsx")
    data = load_dataset(tmp_path / "m.xlsx")
    assert data.table[["label", "split"]].to_numpy().tolist() == [["007", "train"], ["7", "train"], ["7", "test"]]
    assert list(data.categories("dose").fillna("-")) == ["1.5", "-", "2"]
    with pytest.raises(InputError, match="not a whole Excel workbook"):
        load_dataset((tmp_path / "m.xlsx").write_text("cut") and tmp_path / "m.xlsx")


@pytest.mark.parametrize(
    ("separator", "typed", "meant"),
    [
        (";", ("0,5", "12"), ["0.5", "12"]),
        (";", ("1.250,5", "1,250"), ["1250.5", "1.25"]),
        (",", ("1,250.5", "1,250"), ["1250.5", "1250"]),
        (",", ("1\xa0250,5", "3"), ["1250.5", "3"]),
        (",", ("1,250", "3"), ["1,250", "3"]),
    ],
)
def test_numbers_in_any_style(load, separator, typed, meant):
    rows = [("path", "dose"), ("img/0.png", f'"{typed[0]}"'), ("img/1.png", f'"{typed[1]}"'), ("Total", "9")]
    data = load("\n".join(map(separator.join, rows)), label="dose")
    assert (list(data.table["label"]), data.missing) == (meant, [])


def test_images_alone_leave_later_reading_strict(load, tmp_path):
    (tmp_path / "m.csv").write_text("path,split\nimg/0.png,fold3\n")
    assert len(load_images(tmp_path / "m.csv")) == 1
    with pytest.raises(InputError, match="fold3"):
        load_dataset(tmp_path / "m.csv")


def test_images_alone_are_read_whatever_the_other_columns_hold(load, tmp_path):
    (tmp_path / "m.csv").write_text("id,label,split,patient\n0,a,fold3,p\n0,b,,\n,c,,\n1,a,train,p\n")
    for data in load_images(tmp_path / "m.csv"), load_images(pd.read_csv(tmp_path / "m.csv"), root=tmp_path):
        assert list(data.ids) == ["img/0.png", "img/1.png"]
        assert data.images.open(1).tobytes() == picture(1).tobytes()


@pytest.mark.parametrize("name", ["label", "Diagnosis"])
def test_no_other_column_stands_in_for_an_empty_label(load, tmp_path, name):
    manifest = load(f"path,{name},colour\nimg/0.png,,red\nimg/1.png,,red\nimg/é.png,,blue\n")
    frame = pd.read_csv(tmp_path / "m.csv")
    others = load_dataset(tmp_path), load_dataset({"train": frame[:2], "test": frame[2:]}, root=tmp_path)
    for data in manifest, *others, load_dataset((np.zeros((3, 4, 4), np.uint8), frame)):
        assert (data.table["label"].count(), data.label_candidates) == (0, ("colour",))
        assert f"The column {name!r} is empty" in data.notes[-1]
    assert list(load_dataset(tmp_path / "m.csv", label="colour").table["label"]) == ["red", "red", "blue"]


def test_an_empty_label_alone_is_unlabelled(load):
    data = load("path,label\nimg/0.png,\nimg/1.png,\n")
    assert (data.table["label"].count(), data.label_candidates, data.notes) == (0, (), [])
