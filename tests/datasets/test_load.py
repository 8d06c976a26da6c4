import numpy as np
import pytest

from replens.core import registry
from replens.core.errors import InputError
from replens.datasets import load_dataset
from tests.datasets.layouts import save, write_benchmark


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "photos/cat/a.png")
    yield
    registry.datasets.unregister("mine")


def test_names_and_sources(tmp_path):
    save(tmp_path / "lr=0.1:x/cat/a.png")
    cub = write_benchmark("cub", tmp_path, per_class=1)
    for text, name, source in [
        ("photos/", "photos", f"{tmp_path}/photos"),
        ("pets=photos", "pets", f"{tmp_path}/photos"),
        ("lr=0.1:x", "lr=0.1:x", f"{tmp_path}/lr=0.1:x"),
        ("birds=cub:CUB_200_2011", "birds", f"cub:{cub}"),
        ("cub:.", "cub", f"cub:{tmp_path}"),
        ("folder:CUB_200_2011", "CUB_200_2011", f"folder:{cub}"),
        ("toy=digits", "toy", "digits"),
    ]:
        data = load_dataset(text)
        assert (data.name, data.source) == (name, source)
        assert load_dataset(data.source).table.equals(data.table)


def test_an_existing_path_wins_over_a_name(tmp_path):
    save(tmp_path / "digits/cat/a.png")
    assert len(load_dataset("digits")) == 1


def test_a_dataset_is_returned_as_it_is_or_changed_in_a_copy():
    data = load_dataset("shapes", images=6)
    assert load_dataset(data) is data
    other = load_dataset(data, name="colours", label="colour")
    assert (other.name, list(other.table.columns)) == ("colours", list(data.table.columns))
    assert other.table["label"].equals(data.table["colour"])
    assert data.table["label"].equals(data.table["shape"])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        ("shaps", {}, "Did you mean 'shapes'"),
        ("fotos", {}, "Did you mean 'photos'"),
        ("cubs:photos", {}, "Did you mean 'cub'"),
        ("cub:nowhere", {}, "no file or folder .*nowhere"),
        ("cub:photos", {}, r"images\.txt is missing"),
        ("shapes:photos", {}, "takes no path"),
        ("folder", {}, "needs a path"),
        (__file__, {}, "not a folder"),
        ("shapes", {"imges": 3}, "Did you mean 'images'"),
        ("shapes", {"images": "many"}, "expected a whole number"),
        ("shapes", {"images": 10**6, "size": 1024}, "4 GiB"),
        ("photos", {"seed": 3}, "Unknown folder option 'seed'"),
        ("nabirds", {}, "allaboutbirds.*Unpack it into .*datasets/nabirds"),
    ],
)
def test_mistakes_get_their_fix(text, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(text, **options)


def test_a_manual_dataset_is_found_where_the_message_says(cache):
    write_benchmark("nabirds", cache / "datasets/nabirds", per_class=1)
    data = load_dataset("nabirds")
    assert (len(data), data.source) == (6, "nabirds")


def test_a_users_dataset():
    @registry.datasets.register("mine")
    def mine(*, count=2):
        return np.zeros((count, 8, 8), np.uint8), ["a"] * count

    data = load_dataset("mine", count=3)
    assert (len(data), data.name, data.source, data.layout) == (3, "mine", "mine", "mine")


def test_a_users_layout(tmp_path):
    @registry.datasets.register("mine", recognise=lambda path: (path / "MINE").exists())
    def mine(path):
        return sorted(path.glob("*/*.png")), ["own"]

    assert list(load_dataset("mine:photos").table["label"]) == ["own"]
    (tmp_path / "photos/MINE").touch()
    assert list(load_dataset("photos").table["label"]) == ["own"]
