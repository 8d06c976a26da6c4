"""The target, the split and the groups of any table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replens.core.cells import categories
from replens.core.errors import InputError
from replens.datasets import load_dataset

PETS = ["cat", "dog"] * 3
SOURCES = list("ppqqrr")


def load(columns, **options):
    count = len(next(iter(columns.values())))
    return load_dataset((np.zeros((count, 4, 4), np.uint8), columns), **options)


def values(column):
    return list(column.fillna("-"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1 1.0 2 2.00 1.000e+00", "1 1 2 2 1"),
        ("007 7 24e71 0.50", "007 7 24e71 0.5"),
        ("Rose rose Rose tulip", "Rose Rose Rose tulip"),
        ("a A b B", "a A b B"),
        ("m M m F", "m m m F"),
        ("cat NA #N/A NULL None dog", "cat - - - None dog"),
        ("1.5 2 None -inf -", "1.5 2 - - -"),
        ("0 1 9 -1", "0 1 9 -"),
        ("cat dog -1", "cat dog -"),
        ("-1 1", "-1 1"),
        ("-1 0 1", "-1 0 1"),
        ("-1 -2 5", "-1 -2 5"),
        ("12345678901234567890.0 12345678901234567891", "12345678901234567890 12345678901234567891"),
    ],
)
def test_labels_have_one_spelling(typed, meant):
    assert values(load({"label": typed.split()}).table["label"]) == meant.split()


def test_spaces_that_look_alike_make_one_class():
    assert values(load({"label": ["hot dog", "hot\xa0dog", "hot  dog ", "pie"]}).table["label"]) == [
        *["hot dog"] * 3,
        "pie",
    ]


def test_unlabelled_rows_are_counted():
    data = load({"label": [0, 1, -1, -1], "split": ["train", "train", "test", "test"]})
    assert (values(data.table["label"]), data.notes) == (["0", "1", "-", "-"], ["2 images marked '-1' are unlabelled."])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_numbers_keep_their_value_and_are_equal_when_it_is(numbers):
    read = categories(pd.Series([repr(number) for number in numbers]))
    assert ([float(text) for text in read], read.nunique()) == (numbers, len(set(numbers)))


@pytest.mark.parametrize(
    ("columns", "chosen", "candidates"),
    [
        ({"x": range(6), "y": [1, 1, 2, 2, 3, 4], "species": PETS}, None, ("x", "y", "species")),
        ({"category": list("aaabbb"), "diagnosis": PETS}, None, ("category", "diagnosis")),
        ({"category": list("aaabbb"), "verdict": PETS}, None, ("category", "verdict")),
        ({"class": list("aaabbb"), "diagnosis": PETS}, None, ("class", "diagnosis")),
        ({"category": PETS, "site": list("aaabbb"), "width": range(6), "age": SOURCES}, "category", ()),
        ({"class_id": [0, 1] * 3, "class_name": PETS}, "class_name", ()),
        ({"Target": PETS, "colour": SOURCES}, "Target", ()),
        ({"Unnamed: 0": range(6), "pet": PETS, "patient": SOURCES}, "pet", ()),
        ({"y": PETS}, "y", ()),
        ({"site": PETS}, None, ()),
    ],
)
def test_a_label_is_evident_or_its_candidates_are_given(columns, chosen, candidates):
    data = load(columns)
    assert data.label_candidates == candidates
    assert values(data.table["label"]) == (PETS if chosen else ["-"] * 6)
    assert data.label_source == (f"the column {chosen!r}" if chosen else "")


def test_several_labels_are_all_kept():
    data = load({"a": ["yes", "No", "NA"], "b": [1.0, 1.0, 0.0], "label": list("xyz")}, label=["a", "B"])
    assert (data.label_columns, values(data.table["a"]), values(data.table["b"])) == (
        ("a", "b"),
        list("10-"),
        list("110"),
    )
    assert (list(data.table["label"].notna()), list(data.table["original_label"])) == ([True, True, False], list("xyz"))


@pytest.mark.parametrize("cells", [[["a", "b"], ["a"], ["b"]], ["['a', 'b']", "['a']", '["b"]'], ["a|b", "a", "b"]])
def test_lists_become_json(cells):
    assert list(load({"tags": cells}).table["label"]) == ['["a", "b"]', '["a"]', '["b"]']


def test_a_name_with_a_comma_is_no_list():
    names = ["tench, Tinca", "hot dog", "dog"]
    assert list(load({"labels": names}).table["label"]) == names


@pytest.mark.parametrize(
    ("name", "cells", "splits"),
    [
        *((name, ["Training", "test"], ["train", "test"]) for name in ("set", "subset", "partition", "phase", "role")),
        ("is_valid", [False, True], ["train", "val"]),
        ("isTest", [0, 1], ["train", "test"]),
        ("is_training_image", ["yes", "no"], ["train", "test"]),
        ("partition", [0, 0, 1, 2], ["train", "train", "val", "test"]),
        ("fold", [0, 0, 1, 2], ["-"] * 4),
        ("vehicle", ["train", "bus"], ["-"] * 2),
        ("test_result", [0, 1], ["-"] * 2),
    ],
)
def test_a_split_column_is_found_by_its_values(name, cells, splits):
    assert values(load({name: cells, "label": PETS[: len(cells)]}).table["split"]) == splits


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"set": ["train", "test", "test_ood"]}, "'test_ood' on row 2"),
        ({"set": ["train", "test", None]}, "'' on row 2"),
        ({"a": ["train", "test"], "b": ["test", "train"]}, "different splits"),
    ],
)
def test_an_unclear_split_is_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        load(columns)


@pytest.mark.parametrize(
    "name",
    [
        "patient_id",
        "Subject",
        "lesion_id",
        "video",
        "PatientID",
        "Study Instance UID",
        "animal no.",
        "bcr_patient_id",
        "Patient ID (anonymised)",
    ],
)
def test_a_repeating_source_is_the_group(name):
    data = load({"label": PETS, name: SOURCES})
    assert data.group == name and name in data.notes[0]
    off = load_dataset(data, group="")
    assert (off.group, off.notes, load_dataset(off).group) == (None, [], None)


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_age": [1, 1, 2, 2, 3, 3]},
        {"lesion_type": SOURCES},
        {"lesion": [0, 0, 0, 1, 1, 1]},
        {"group": ["control"] * 3 + ["treated"] * 3},
        {"patient": list("abcdef")},
        {"person_id": [5, 9] * 3},
        {"plant_name": SOURCES},
        {"site_id": SOURCES},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_other_columns_are_not(columns):
    assert load({"label": PETS} | columns).group is None


def test_the_widest_source_is_chosen_and_the_target_is_never_one():
    columns = {"label": PETS, "lesion_id": list("aabcdd"), "patient_id": SOURCES}
    assert load(columns).group == "patient_id"
    assert load_dataset(load(columns), label="patient_id").group is None
    with pytest.raises(InputError, match="is the target"):
        load(columns, label="patient_id", group="patient_id")


def test_ids_under_any_name_are_sources_if_they_divide_the_classes():
    sources = np.arange(120) // 4
    columns = {"label": sources % 3, "thing": [f"t{source}" for source in sources]}
    assert load(columns).group == "thing"
    assert load(columns | {"label": np.arange(120) % 3}).group is None
    assert load(columns | {"split": ["train", "test"] * 60}).group is None
    assert load({"label": sources % 3, "fine_class": columns["thing"]}).group is None


def test_equal_numbers_are_one_group():
    data = load({"label": PETS[:4], "g": ["12", "12.0", "13", "013"]}, group="G")
    assert (data.group, list(data.table["g"])) == ("g", ["12", "12", "13", "013"])


@pytest.mark.parametrize("cells", [["p", None, "q", None, "r", None], ["p", "p", "NA", "q", "q", "r"], [None] * 6])
def test_a_group_column_with_gaps_is_refused(cells):
    for attempt in (
        lambda: load({"label": PETS, "g": cells}, group="g"),
        lambda: load({"label": PETS, "patient": cells}),
        lambda: load_dataset(replace(load({"label": PETS, "g": cells}), group="g")),
    ):
        with pytest.raises(InputError, match=r'is blank for .*--group "" \(group=""\)'):
            attempt()
    assert load({"label": PETS, "patient": cells}, group="").group is None


def test_unlabelled_images_need_no_group():
    data = load({"label": ["a", "b", None, None], "patient": ["p", "p", None, None]})
    assert data.table["patient"].nunique() == 3


def test_a_bare_flag_is_a_split_unless_it_is_one_of_several_classes():
    columns = {"species": PETS[:3], "train": [True, True, False]}
    assert values(load(columns).table["split"]) == ["train", "train", "test"]
    assert load(columns | {"bus": [False, False, True]}).table["split"].isna().all()


def test_a_flag_that_is_the_target_is_no_split():
    assert load({"is_valid": [0, 1, 0]}, label="is_valid").table["split"].isna().all()
