from zipfile import ZipFile

import numpy as np
import pytest

from replens import Features, InputError


def test_a_saved_file_loads_without_pickle(tmp_path):
    features = Features.from_array(np.eye(3), ["a", "b", "é"], labels=["x", None, "007"])
    features.save(tmp_path / "f.npz")
    with np.load(tmp_path / "f.npz", allow_pickle=False) as file:
        assert {name: file[name].tolist() for name in file} == {
            "features": np.eye(3).tolist(),
            "ids": ["a", "b", "é"],
            "labels": ["x", "", "007"],
            "split": ["", "", ""],
        }
    assert np.asarray(Features.load(tmp_path / "f.npz").select(["é", "a"])).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.eye(2)}, "must hold"),
        ({"features": np.eye(2), "ids": np.array(["a", "b"], object)}, "as text"),
        ({"features": np.eye(2), "ids": ["a", "a"]}, "repeat"),
        ({"features": np.eye(2), "ids": ["a"]}, "one id for each row"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(InputError, match=message):
        Features.load(tmp_path / "f.npz")


def test_only_an_unchanged_file_of_ours_may_be_replaced(tmp_path):
    path = tmp_path / "f.npz"
    Features.check_replaceable(path)
    Features.from_array(np.eye(2), ["a", "b"]).save(path)
    Features.check_replaceable(path)
    with np.load(path) as file:
        np.savez(tmp_path / "same arrays.npz", **file)
    with ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "mine")
    (tmp_path / "text.npz").write_text("mine")
    for theirs in tmp_path.iterdir():
        with pytest.raises(InputError, match="replens did not write it"):
            Features.check_replaceable(theirs)
    with pytest.raises(InputError, match="is a file"):
        Features.check_replaceable(path / "below.npz")
