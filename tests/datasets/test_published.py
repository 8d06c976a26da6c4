"""Folders as they are published, each under its own names and under others."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from replens.core.errors import InputError
from replens.datasets import load_dataset
from replens.datasets import masks as masking
from tests.datasets.layouts import picture


@cache
def stored(is_mask):
    file = BytesIO()
    (Image.fromarray(np.eye(32, dtype=np.uint8)) if is_mask else picture(0)).save(file, "PNG")
    return file.getvalue()


def build(root, images, masks=(), files=None):
    contents = dict.fromkeys(images, stored(False)) | dict.fromkeys(masks, stored(True)) | (files or {})
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def reading(data):
    """Each image's label, followed by its split if it has one."""
    table = data.table.fillna({"label": "-", "split": ""})
    return {row.id: f"{row.label} {row.split}".strip() for row in table.itertuples()}


def case(name, expected, files=None, masks=(), left_out=()):
    return pytest.param(expected, files, masks, left_out, id=name)


SPLIT_FOLDERS = {"train/1.jpg": "cat train", "train/2.jpg": "dog train", "test/1.jpg": "dog test"}
PARTS = {"{0}/ISIC_1.jpg": "mel", "{0}/ISIC_2.jpg": "nv", "{1}/ISIC_3.jpg": "mel", "{1}/ISIC_4.jpg": "nv"}
HAM = "lesion_id,image_id,dx,dx_type,age,sex,localization\n" + "".join(
    f"L{n // 3},ISIC_{n},{['nv', 'mel'][n % 2]},{'ab'[n > 3]},{n // 2},{'mf'[n > 1]},{'xy'[n == 2]}\n"
    for n in (1, 2, 3, 4)
)
CASES = [
    *(
        case(
            f"tiny-imagenet-{inner}",
            {f"train/n01/{inner}/n01_0.JPEG": "n01 train", f"train/n02/{inner}/n02_0.JPEG": "n02 train"}
            | {f"val/{inner}/val_0.JPEG": "n02 val", f"val/{inner}/val_1.JPEG": "n01 val"}
            | {f"test/{inner}/test_0.JPEG": "- test"},
            {
                f"val/{table}": "val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t52\t55\t57\t59\n",
                "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t10\t63\t58\n",
                "train/n02/extents.txt": "n02_0.JPEG\t0\t10\t63\t58\n",
                "wnids.txt": "n01\nn02\n",
                "words.txt": "n01\tgoldfish, Carassius\nn02\tfire salamander\n",
            },
        )
        for inner, table in [("images", "val_annotations.txt"), ("stuff", "answers.tsv")]
    ),
    *(
        case(
            f"pets-{masks}",
            {f"{images}/Bengal_1.jpg": "1 train", f"{images}/pug_1.jpg": "2 train", f"{images}/pug_2.jpg": "2 test"},
            {
                "annotations/list.txt": "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\n"
                "Bengal_1 1 1 1\npug_1 2 2 1\npug_2 2 2 1\n",
                "annotations/trainval.txt": "Bengal_1 1 1 1\npug_1 2 2 1\n",
                "annotations/test.txt": "pug_2 2 2 1\n",
            },
            [f"{masks}/{name}.png" for name in ("Bengal_1", "pug_1", "pug_2")],
        )
        for images, masks in [("images", "annotations/trimaps"), ("shots", "extras/outlines")]
    ),
    *(
        case(f"mask-{mask}", {"a/12.png": "a", "b/12.png": "b"}, masks=[mask.format(name) for name in "ab"])
        for mask in [
            *("{}/12_mask.png", "{}/12_mask_1.png", "{}/mask_12.png", "{}/12-Segmentation.png", "{}/12.gif"),
            *("{}/12_outline.png", "{}/masks/12.png", "{}/drawn/12.png", "{}/GT/12_gt.png", "masks/{}/12.png"),
        ]
    ),
    case(
        "masks-as-photos", {"a/images/1.jpg": "a", "b/images/1.jpg": "b"}, left_out=["a/masks/1.jpg", "b/masks/1.jpg"]
    ),
    case("face-masks", {"mask/1.jpg": "mask", "no_mask/1.jpg": "no_mask", "face/1.jpg": "face"}),
    case("face-masks-2", {"with_mask/1_mask.jpg": "with_mask", "without/1.jpg": "without"}),
    case("face-masks-3", {"mask/1.jpg": "mask", "bare/1.jpg": "bare", "preview.png": "-"}),
    case("face-masks-4", {"mask_images/1.jpg": "mask_images", "normal_images/1.jpg": "normal_images"}),
    case("masks-renamed", {"a/im_1.jpg": "a", "b/im_1.jpg": "b"}, masks=["a/mask_1.png", "b/mask_1.png"]),
    case("masks-beside-each-class", {"a/1.jpg": "a", "b/1.jpg": "b"}, masks=["a_masks/1.png", "b_masks/1.png"]),
    case("masks-mirrored", {"pics/a/1.jpg": "a", "pics/b/1.jpg": "b"}, masks=["shapes/a/1.png", "shapes/b/1.png"]),
    case(
        "batches-to-predict",
        {"train/a/1.jpg": "a train", "test/batch_1/1.jpg": "- test", "test/batch_2/1.jpg": "- test"},
    ),
    case("class-called-images", {"images/1.jpg": "images", "text/2.jpg": "text"}),
    case("classes-called-images-and-mask", {"images/1.jpg": "images", "mask/2.jpg": "mask", "other/1.jpg": "other"}),
    case("thumbnails", {"images/1.jpg": "-", "thumbnails/1.jpg": "-"}),
    case("bottles", {"label/1.jpg": "label", "no_label/2.jpg": "no_label"}),
    case("codes-of-the-folders", {"cat/1.jpg": "cat", "dog/2.jpg": "dog"}, {"t.csv": "file,label\n1.jpg,0\n2.jpg,1"}),
    case(
        "remarks",
        {"cat/1.jpg": "cat", "dog/2.jpg": "dog"},
        {"sources.txt": "cat/1.jpg by Ann\ndog/2.jpg by Ann\n", "notes.xlsx": "locked"},
    ),
    case(
        "sample-answers",
        {"train/a.jpg": "0 train", "train/b.jpg": "1 train"} | {f"test/t{n}.jpg": "- test" for n in range(10)},
        {"train.csv": "id,label\na,0\nb,1\n", "sample.csv": "id,label\n" + "".join(f"t{n},0\n" for n in range(10))},
    ),
    case(
        "unpacked-twice",
        {"Part_1/a.jpg": "x", "Part_1/b.jpg": "y", "copy_of_part_1/a.jpg": "-"},
        {"t.csv": "id,label\na,x\nb,y\n"},
    ),
    case("photos-and-drawings", {"photos/1.jpg": "photos", "drawings/1.jpg": "drawings", "raw/1.jpg": "raw"}),
    *(
        case(f"ham-{parts[0]}", {name.format(*parts): dx for name, dx in PARTS.items()}, {"HAM_metadata.csv": HAM})
        for parts in [("HAM10000_images_part_1", "HAM10000_images_part_2"), ("north", "south")]
    ),
    case(
        "unfamiliar-column",
        {name.format("batchA", "batchB"): dx for name, dx in PARTS.items()},
        {"sheet.csv": "code,verdict\nISIC_1,mel\nISIC_2,nv\nISIC_3,mel\nISIC_4,nv\n"},
    ),
    case(
        "finer-column",
        {"ill/1.jpg": "ill", "ill/2.jpg": "ill", "well/3.jpg": "well"},
        {"t.csv": "id,diagnosis,predicted_label\n1,flu,a\n2,cold,b\n3,none,a\n"},
    ),
    case(
        "class-names-under-any-heading",
        {"train/a/1.jpg": "a train", "train/b/2.jpg": "b train", "val/3.jpg": "b val", "val/4.jpg": "a val"},
        {"answers.csv": "file,wnid,x,y\n3.jpg,b,1,2\n4.jpg,a,1,3\n"},
    ),
    case("one-hot-masks", {"1.jpg": "mask", "2.jpg": "no_mask"}, {"t.csv": "file,mask,no_mask\n1.jpg,1,0\n2.jpg,0,1"}),
    case("row-numbers", {"0.jpg": "b", "1.jpg": "a"}, {"t.csv": ",photo,class\n0,1,a\n1,0,b\n"}),
    case("parts-alone", {"part_1/a.jpg": "-", "part_2/b.jpg": "-"}),
    case("parts-of-classes", {"part_1/cat/a.jpg": "cat", "part_2/cat/b.jpg": "cat", "part_2/dog/c.jpg": "dog"}),
    case(
        "TrainImages",
        {"TrainImages/a.jpg": "x train", "TrainImages/b.jpg": "y train", "TestImages/c.jpg": "x test"},
        {"labels.csv": "id,label\na,x\nb,y\nc,x\n"},
    ),
    case("trainimgs", {"trainimgs/cat/a.jpg": "cat train", "testimgs/cat/a.jpg": "cat test"}),
    case(
        "kaggle",
        SPLIT_FOLDERS | {"test/1.jpg": "- test", "train/3.jpg": "dog train"},
        {"train.csv": "id,animal\n1,cat\n2,dog\n3,dog\n", "sample_submission.csv": "id,animal\n1,cat\n"}
        | {"test.csv": "id\n1\n"},
    ),
    case(
        "metadata.csv",
        SPLIT_FOLDERS,
        {"train/metadata.csv": "file_name,label\n1.jpg,cat\n2.jpg,dog\n"}
        | {"test/metadata.csv": "file_name,label\n1.jpg,dog\n"},
    ),
    case(
        "metadata.jsonl",
        SPLIT_FOLDERS,
        {"train/metadata.jsonl": '{"file_name": "1.jpg", "kind": "cat"}\n{"file_name": "2.jpg", "kind": "dog"}\n'}
        | {"test/metadata.jsonl": '{"file_name": "1.jpg", "kind": "dog"}\n'},
    ),
    case(
        "one-hot",
        SPLIT_FOLDERS,
        {"train/_classes.csv": "filename, cat, dog, camera\n1.jpg, 1, 0, 0\n2.jpg, 0, 1, 0\n"}
        | {"test/_classes.csv": "filename, cat, dog\n1.jpg, 0, 1\n", "README.roboflow.txt": "Exported today"},
    ),
    case(
        "food-101",
        {"images/pie/1.jpg": "pie train", "images/pie/2.jpg": "pie test", "images/hot dog/1.jpg": "hot dog train"},
        {"meta/train.txt": "pie/1\nhot dog/1\n", "meta/test.txt": "pie/2\n", "meta/classes.txt": "pie\nhot dog\n"}
        | {"meta/train.json": json.dumps({"pie": ["pie/1"]}), "meta/labels.txt": "Pie\nHot dog\n"},
        left_out=["images/pie/3.jpg"],
    ),
    case("only-a-test-list", {"a/1.jpg": "a train", "b/2.jpg": "b test"}, {"testing_list.txt": "b/2.jpg\n"}),
    case(
        "path-label",
        {"x/a 1.jpg": "0 train", "x/b.jpg": "1 train", "x/c.jpg": "1 val"},
        {"train.txt": "x/a 1.jpg 0\nx/b.jpg 1\n", "val.txt": "x/c.jpg 1\n", "classes.txt": "0 cat\n1 dog\n"},
    ),
    case(
        "path-fine-coarse",
        {"train/Fruit/Apple/Gala/1.jpg": "3 train", "train/Veg/Leek/1.jpg": "7 train"}
        | {"test/Fruit/Apple/Gala/1.jpg": "3 test"},
        {"train.txt": "train/Fruit/Apple/Gala/1.jpg, 3, 0\ntrain/Veg/Leek/1.jpg, 7, 1\n"}
        | {"test.txt": "test/Fruit/Apple/Gala/1.jpg, 3, 0\n"},
    ),
    case(
        "numbered-classes",
        {f"jpg/{n}.jpg": "ab"[n % 2] for n in range(1, 7)},
        {"labels.txt": "".join(f"{n} {'ab'[n % 2]}\n" for n in range(1, 7)), "classes.txt": "1 first\n2 second\n"},
    ),
    *(
        case(
            f"dummy-{dummy}",
            {"train/a/1.jpg": "a train", "train/b/1.jpg": "b train", "valid/a/1.jpg": "a val"}
            | {f"test/{dummy}/1.jpg": "- test"},
        )
        for dummy in ["unknown", "whatever", "test", "images"]
    ),
    case("test-only-class", {"train/a/1.jpg": "a train", "test/a/1.jpg": "a test", "test/b/1.jpg": "b test"}),
    case("alphabet", {"a/abbey/1.jpg": "abbey", "a/alley/1.jpg": "alley", "b/barn/in/1.jpg": "barn"}),
    case("years", {f"{pet}/{year}/1.jpg": pet for pet in ("cat", "dog") for year in (2023, 2024)}),
    case("one-year", {"cat/2023/1.jpg": "cat", "dog/2023/1.jpg": "dog"}),
    case("years-first", {f"{year}/{pet}/1.jpg": pet for pet in ("cat", "dog") for year in (2023, 2024)}),
    case("splits-inside", {f"{pet}/{split}/1.jpg": f"{pet} {split}" for pet in "ab" for split in ("train", "test")}),
    case("wrapped-splits", {"images/train/a/1.jpg": "a train", "images/val/a/1.jpg": "a val"}, left_out=["docs/a.png"]),
    case("ood", {"train/a/1.jpg": "a train", "test/a/1.jpg": "a test"}, left_out=["test_ood/a/1.jpg"]),
    case("letter-case", {"train/Rose/1.jpg": "Rose train", "test/rose/1.jpg": "Rose test"}),
    case("handwriting", {"lower/a/1.jpg": "lower", "upper/A/1.jpg": "upper"}),
    case(
        "tables-about-something-else",
        {"cat/1.jpg": "cat", "dog/2.jpg": "dog"},
        {"LICENSE.txt": "cat/1.jpg by A\ndog/2.jpg by B\n", "budget.csv": "caf\xe9,3\n".encode("cp1252")}
        | {"sizes.csv": "file,width,photographer\n1.jpg,3,A\n2.jpg,4,B\n", "cat/1.txt": "2 0.5 0.5", "x.json": "["}
        | {"out.csv": "id,prediction,confidence\ncat/1.jpg,dog,0.5\ndog/2.jpg,dog,0.7\n"},
    ),
    case(
        "results-inside",
        {"cat/1.jpg": "cat", "dog/2.jpg": "dog"},
        {"out/artifacts/files.json": "{}", "model/replens-model.json": "{}", "out/t.csv": "id,label\ncat/1.jpg,x\n"},
        left_out=["out/figures/a.png", "model/sample.png"],
    ),
]


@pytest.mark.parametrize(("expected", "files", "masks", "left_out"), CASES)
def test_samples_labels_and_splits(tmp_path, expected, files, masks, left_out):
    data = load_dataset(build(tmp_path, [*expected, *left_out], masks, files))
    assert reading(data) == expected
    assert data.table[data.label_columns[0]].equals(data.table["label"])  # the column that is evaluated


@pytest.mark.parametrize(
    ("images", "files", "cause"),
    [
        (["train/a/1.jpg", "test_a/a/1.jpg", "test_b/a/1.jpg"], {}, "never merged"),
        (["a/1.jpg", "b/1.jpg", "test/a/1.jpg", "test/b/1.jpg"], {}, "read as one class"),
        (["x.jpg"], {"a.csv": "path,label\nx.jpg,1\n", "b.csv": "path,label\nx.jpg,2\n"}, "another table gives"),
        (["x.jpg", "y.jpg"], {"train.txt": "x.jpg\ny.jpg\n", "test.txt": "x.jpg\n"}, "another table gives"),
        (["x.jpg", "y.jpg"], {"a.csv": "path,label\nx.jpg,é\ny.jpg,a\n".encode("cp1252")}, "a.csv lists.*UTF-8"),
        (["train/a/1.jpg", "train/b/2.jpg", "val/3.jpg"], {"val.txt": "3.jpg 7\n"}, "not the names of the class"),
        ([], {"a/1.CR2": ""}, "cannot be read: a/1.CR2"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, images, files, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(build(tmp_path, images, files=files))


@pytest.mark.parametrize("splits", [["."], ["train", "test"]])
def test_a_class_of_line_drawings_is_no_folder_of_masks(tmp_path, splits):
    photos, drawings = ([f"{split}/{kind}/1.png" for split in splits] for kind in ("photo", "drawing"))
    assert len(load_dataset(build(tmp_path, photos, drawings, {"LICENSE.txt": "Free"}))) == 2 * len(splits)


def test_each_level_is_a_column_and_the_one_in_use_is_shown(tmp_path):
    build(tmp_path, ["Fruit/Apple/Gala/1.jpg", "Fruit/Pear/NA/1.jpg", "Veg/Leek/Winter/1.jpg"])
    data = load_dataset(tmp_path)
    assert (list(data.table["label"]), data.label_source) == (
        ["Fruit", "Fruit", "Veg"],
        "the folder names at level 1 of 3",
    )
    assert "folder_2, folder_3" in data.notes[0]
    assert list(load_dataset(tmp_path, label="folder_3").table["label"]) == ["Gala", "NA", "Winter"]
    data = load_dataset(build(tmp_path, ["Veg/Yam/1.jpg"]), label="folder_last")
    assert list(data.table["label"]) == ["Gala", "NA", "Winter", "Yam"]


def test_folders_and_a_table_that_could_each_be_the_label_are_offered(tmp_path):
    rows = "file,verdict\n1.jpg,a\n2.jpg,b\n3.jpg,a\n4.jpg,b\n"
    build(tmp_path, ["north/1.jpg", "north/2.jpg", "south/3.jpg", "south/4.jpg"], files={"t.csv": rows})
    data = load_dataset(tmp_path)
    assert data.table["label"].isna().all() and data.label_candidates == ("folder", "verdict")
    assert list(load_dataset(tmp_path, label="verdict").table["label"]) == list("abab")
    for named in load_dataset(tmp_path, label="folder"), load_dataset(f"folder:{tmp_path}"):
        assert list(named.table["label"]) == ["north", "north", "south", "south"]


@pytest.mark.parametrize("pattern", ["{kind}/patient_{n}{kind}/{i}.jpg", "Subject{n}/{kind}/{i}.jpg"])
def test_a_level_of_sources_groups_the_images(tmp_path, pattern):
    names = [pattern.format(kind=kind, n=n, i=i) for kind in "xy" for n in range(3) for i in range(2)]
    data = load_dataset(build(tmp_path, names))
    assert set(data.table["label"]) == {"x", "y"}
    assert all(source in name for source, name in zip(data.table[data.group], data.ids, strict=True))


def test_each_of_many_nested_folders_is_looked_at_a_few_times(tmp_path, monkeypatch):
    asked, says_storage = [], masking.says_storage
    monkeypatch.setattr(masking, "says_storage", lambda name: asked.append(name) or says_storage(name))
    assert len(load_dataset(build(tmp_path, [f"patient{n}/study/1.jpg" for n in range(50)]))) == 50
    assert len(asked) < 200


def test_the_sources_in_a_tables_paths_group_the_images(tmp_path):
    names = [f"train/patient{n}/study1/{view}.jpg" for n in (1, 2) for view in "ab"]
    rows = "".join(f"chest/{name},{row % 2}\n" for row, name in enumerate(names))
    data = load_dataset(build(tmp_path, names, files={"t.csv": f"Path,Edema\n{rows}"}) / "t.csv")
    assert list(data.table[data.group]) == ["patient1", "patient1", "patient2", "patient2"]


def test_a_table_beside_class_folders_adds_its_groups(tmp_path):
    rows = "image,patient\n1,p\n2,q\n3,q\n"
    data = load_dataset(build(tmp_path, ["ill/1.jpg", "ill/2.jpg", "well/3.jpg"], files={"who.csv": rows}))
    assert (list(data.table["label"]), list(data.table[data.group])) == (["ill", "ill", "well"], ["p", "q", "q"])


def test_a_table_of_several_ones_a_row_is_multi_label(tmp_path):
    data = load_dataset(
        build(tmp_path, ["1.jpg", "2.jpg"], files={"_classes.csv": "filename,a,b\n1.jpg,1,1\n2.jpg,0,1\n"})
    )
    assert data.table[list(data.label_columns)].to_dict("list") == {"a": ["1", "0"], "b": ["1", "1"]}


def test_a_workbook_and_a_parquet_table_label_a_folder(tmp_path):
    frame = pd.DataFrame({"Image ID": [7, 8], "Diagnosis": ["a", "b"]})
    frame.to_excel(build(tmp_path / "x", ["im/007.jpg", "im/008.jpg"]) / "t.xlsx", index=False)
    frame.to_parquet(build(tmp_path / "p", ["im/007.jpg", "im/008.jpg"]) / "t.parquet")
    for name in "x", "x/t.xlsx", "p", "p/t.parquet":
        assert reading(load_dataset(tmp_path / name)) == {"im/007.jpg": "a", "im/008.jpg": "b"}


def test_options_point_a_folder_at_its_images(tmp_path):
    build(tmp_path, ["far/1.jpg", "far/2.jpg"], files={"near/t.csv": "left,right,label\n1.jpg,2.jpg,a\n"})
    data = load_dataset("near", base=tmp_path, root="far", image_column="right")
    assert reading(data) == {"1.jpg": "-", "2.jpg": "a"}


def test_nothing_is_dropped_unseen(tmp_path):
    build(tmp_path, ["cat/1.jpg", "cat/download"], files={"cat/2.dng": "", "dog/3.CR2": "", "cat/Makefile": "all:"})
    (tmp_path / "fox").symlink_to(tmp_path / "unmounted")
    data = load_dataset(tmp_path)
    assert (list(data.ids), data.unread, data.missing) == (
        ["cat/1.jpg", "cat/download"],
        ["cat/2.dng", "dog/3.CR2"],
        ["fox"],
    )


AS_AN_ORDINARY_USER = """
import os, sys
from replens.datasets import load_dataset

root = sys.argv[1]
load_dataset(root).digests  # everything is imported while it still can be
os.chmod(f"{root}/cat/1.jpg", 0)
os.chmod(f"{root}/dog", 0)
if os.geteuid() == 0:
    for path in [root, *(os.path.join(top, name) for top, folders, _ in os.walk(root) for name in folders)]:
        os.chown(path, 65534, 65534)
    os.setuid(65534)
data = load_dataset(root)
print(list(data.ids), data.missing, len(set(data.digests)), data.images.open(1).size)
data.images.open(0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_what_may_not_be_read_is_named_and_the_rest_is_read():
    with tempfile.TemporaryDirectory() as root:  # only their owner may enter pytest's folders
        build(Path(root), ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"])
        environment = os.environ | {"REPLENS_CACHE": f"{root}/.cache"}
        command = [sys.executable, "-c", AS_AN_ORDINARY_USER, root]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "['cat/1.jpg', 'cat/2.jpg'] ['dog/'] 2 (32, 32)", done.stderr
    assert f"UnreadableImageError: Cannot read {root}/cat/1.jpg: Permission denied" in done.stderr


def test_a_list_of_paths_is_labelled_by_their_folders(tmp_path):
    expected = {"images/pie/1.jpg": "pie", "images/hot dog/1.jpg": "hot dog"}
    build(tmp_path, [*expected, "images/pie/2.jpg"], files={"meta/train.txt": "pie/1\nhot dog/1\n"})
    assert reading(load_dataset(tmp_path / "meta/train.txt")) == expected


def test_attributes_without_a_heading_for_the_paths(tmp_path):
    files = {"attr.txt": "0\nBald Young\n1.jpg -1  1\n2.jpg  1  1\n3.jpg  1 -1\n4.jpg -1 -1\n"}
    files["list_eval_partition.txt"] = "1.jpg 0\n2.jpg 0\n3.jpg 1\n4.jpg 2\n"
    data = load_dataset(build(tmp_path, [f"{n}.jpg" for n in (1, 2, 3, 4)], files=files), label="Young")
    assert list(reading(data).values()) == ["1 train", "1 train", "0 val", "0 test"]


def test_one_image_file(tmp_path):
    data = load_dataset(build(tmp_path, ["a.png", "b.png"]) / "a.png")
    assert reading(data) == {"a.png": "-"} and data.images.open(0).tobytes() == picture(0).tobytes()


def test_the_real_folders(shared):
    for name in "xrays", "xrays/data.csv":
        data = load_dataset(shared / name, label="sex")
        assert (len(data), data.group, data.table["patient_id"].nunique()) == (243, "patient_id", 71)
        assert data.table["label"].value_counts().to_dict() == {"m": 180, "f": 63}
        assert load_dataset(shared / name).label_candidates == ("sex", "projection", "crp_val")
    diseases = ["miner", "rust", "phoma", "cercospora"]
    for name in "coffee", "coffee/labels.csv":
        assert load_dataset(shared / name).label_candidates == (*diseases, "severity", "lesion_percent")
        ones = load_dataset(shared / name, label=diseases).table[diseases].astype(int).sum(axis=1)
        assert ((ones > 1).sum(), (ones == 0).sum()) == (315, 272)
        data = load_dataset(shared / name, label="lesion_percent")
        assert (data.table["label"].count(), data.group) == (490, None)
    grocery = load_dataset(shared / "grocery").table
    assert (grocery["label"].nunique(), grocery["split"].value_counts().to_dict()) == (81, {"train": 567, "test": 405})
    assert load_dataset(shared / "gtsrb").group == "sign"
